/** The API's types, by their names in its OpenAPI document. */
type Api = import("../client/src/schema.js").components["schemas"];

type Page<T> = { items: T[]; next_cursor?: string | null };

/** What follows `#/SECTION` in the address. */
type Route = { id: string | undefined; query: URLSearchParams };

/** What an element can be given to hold. */
type Child = Node | string | number | null | undefined | false | Child[];
