//! Listing, searching, watching and changing a container's files. `files` carries their bytes.

use super::files::{required_path, take_mode};
use super::resource::Answer;
use super::table::{Route, routes};
use crate::error::ApiError;
use crate::guest::Guest;
use crate::output::respond;
use axum::Json;
use axum::body::Body;
use davit_guest_protocol::{Request, Search};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{FileInfo, Folder, Matches};
use davit_shared::model::spec::{ContainerPath, Encoding, Fields, Invalid, Text};
use utoipa::{IntoParams, ToSchema};

const MAX_ITEMS: usize = 1000;
const DEFAULT_MATCHES: usize = 100;
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_EXCLUDED: usize = 32;

type Described = Result<Json<FileInfo>, ApiError>;

pub fn routes() -> Vec<Route> {
    routes! {
        // Reading needs `write` too, since a container's files hold its secrets.
        Scope::Write => [list_folder, stat_file, search_files, watch_folder, make_folder, move_file, remove_file],
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct ListParameters {
    /// The most items to list in one page; 1000 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// List a folder
#[utoipa::path(get, path = "/v1/sandboxes/{id}/fs/list", tag = "sandboxes",
    params(("path" = String, Query, description = "The folder, or a link to one."), ListParameters),
    responses((status = OK, description = "A page of what is in it", body = Folder)))]
async fn list_folder(mut guest: Guest) -> Result<Json<Folder>, ApiError> {
    let query = &mut guest.query;
    let ListParameters { limit, cursor } = ListParameters { limit: query.take("limit"), cursor: query.take("cursor") };
    query.invalid.require_between("limit", limit, 1, MAX_ITEMS);
    let path = required_path(query);
    guest.ask(Request::List { path, cursor, limit: limit.unwrap_or(MAX_ITEMS) }).await.map(Json)
}

/// Describe a file
#[utoipa::path(get, path = "/v1/sandboxes/{id}/fs/stat", tag = "sandboxes",
    params(("path" = String, Query, description = "An absolute path, with no `..` in it.")),
    responses((status = OK, description = "The file, the folder or the link", body = FileInfo)))]
async fn stat_file(mut guest: Guest) -> Described {
    let path = required_path(&mut guest.query);
    guest.ask(Request::Stat { path }).await.map(Json)
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct SearchParameters {
    /// A glob that a file's name must match, such as `*.py`.
    name: Option<String>,
    /// Text that a line must hold. Each such line is a match.
    content: Option<String>,
    /// With `true`, `content` is a regular expression.
    regex: Option<bool>,
    /// A glob for the names of files and folders to pass over, such as `node_modules`. Repeat it for several.
    #[param(required = false)]
    exclude: Vec<String>,
    /// The most matches to give; 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

/// Search a folder by name or content
///
/// Links are not followed, and files that are not text are not read.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/fs/search", tag = "sandboxes",
    params(("path" = String, Query, description = "The folder to search, with all that is below it."), SearchParameters),
    responses((status = OK, description = "What matched, by path", body = Matches)))]
async fn search_files(mut guest: Guest) -> Result<Json<Matches>, ApiError> {
    let query = &mut guest.query;
    let SearchParameters { name, content, regex, exclude, limit } = SearchParameters {
        name: query.take("name"),
        content: query.take("content"),
        regex: query.take("regex"),
        exclude: query.take_all("exclude"),
        limit: query.take("limit"),
    };
    let (path, invalid) = (required_path(query), &mut query.invalid);
    invalid.require(name.is_some() || content.is_some(), "name", "is required, unless `content` is given");
    invalid.require(regex.is_none() || content.is_some(), "regex", "needs `content`");
    invalid.require_between("limit", limit, 1, MAX_ITEMS);
    invalid.require(exclude.len() <= MAX_EXCLUDED, "exclude", format_args!("the limit is {MAX_EXCLUDED} globs"));
    let globs = name.iter().map(|glob| ("name", glob)).chain(exclude.iter().map(|glob| ("exclude", glob)));
    for (field, glob) in globs.clone() {
        invalid.require(!glob.contains('/'), field, "is matched against one name, and so cannot hold a `/`");
    }
    for (field, pattern) in globs.chain(content.iter().map(|text| ("content", text))) {
        invalid.require((1..=MAX_PATTERN_BYTES).contains(&pattern.len()), field, "must be 1 to 1024 bytes");
    }
    let (regex, limit) = (regex.unwrap_or(false), limit.unwrap_or(DEFAULT_MATCHES));
    guest.ask(Request::Search(Search { path, name, content, regex, exclude, limit })).await.map(Json)
}

/// Watch a folder
///
/// The answer begins once the watch is in place. Its messages are `change` (a `FileEvent`), and `end` if the folder is
/// removed, or `error`.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/fs/watch", tag = "sandboxes",
    params(("path" = String, Query, description = "The folder."),
        ("recursive" = Option<bool>, Query, description = "Also watch the folders below it, up to 10,000.")),
    responses((status = OK, description = "Its changes, as they happen", body = String, content_type = "text/event-stream")))]
async fn watch_folder(mut guest: Guest) -> Answer {
    let (path, recursive) = (required_path(&mut guest.query), guest.query.take("recursive").unwrap_or(false));
    respond(guest.open(Request::Watch { path, recursive }).await?, Encoding::Utf8, true, None).await
}

/// Takes a field of a body that must be a path, and not one of the kernel's.
fn changed_path(field: &str, path: Option<ContainerPath>, invalid: &mut Invalid) -> String {
    invalid.require(path.is_some(), field, "is required");
    invalid.require(
        !path.as_ref().is_some_and(ContainerPath::is_virtual),
        field,
        "is under /proc, /sys or /dev; use exec",
    );
    path.map(|path| path.to_string()).unwrap_or_default()
}

#[derive(ToSchema)]
struct NewFolder {
    #[schema(required, nullable = false)]
    path: Option<ContainerPath>,
    /// The new folder's permissions, in octal; 755 by default.
    mode: Option<Text>,
}

/// Make a folder
///
/// The folders above it are made too. They belong to the container's user. A folder that is there is left as it is.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/fs/mkdir", tag = "sandboxes", request_body = NewFolder,
    responses((status = OK, description = "It is there", body = FileInfo)))]
async fn make_folder(mut guest: Guest, body: Body) -> Described {
    let read = |mut fields: Fields| {
        let NewFolder { path, mode } = NewFolder { path: fields.take("path"), mode: fields.take("mode") };
        let mut invalid = fields.finish();
        let (path, mode) =
            (changed_path("path", path, &mut invalid), take_mode(mode.map(|it| it.to_string()), &mut invalid));
        invalid.or(Request::MakeFolder { path, mode })
    };
    let request = Fields::parse(&guest.body(body).await?).and_then(read).map_err(ApiError::bad_body)?;
    guest.ask(request).await.map(Json)
}

#[derive(ToSchema)]
struct FileMove {
    #[schema(required, nullable = false)]
    from: Option<ContainerPath>,
    /// The new path itself, and not the folder to move into. The folders above it are made.
    #[schema(required, nullable = false)]
    to: Option<ContainerPath>,
    /// With `true`, a file or an empty folder at `to` is replaced.
    overwrite: Option<bool>,
}

/// Move a file or a folder
#[utoipa::path(post, path = "/v1/sandboxes/{id}/fs/move", tag = "sandboxes", request_body = FileMove,
    responses((status = OK, description = "It is at its new path", body = FileInfo)))]
async fn move_file(mut guest: Guest, body: Body) -> Described {
    let read = |mut fields: Fields| {
        let FileMove { from, to, overwrite } =
            FileMove { from: fields.take("from"), to: fields.take("to"), overwrite: fields.take("overwrite") };
        let mut invalid = fields.finish();
        let (from, to) = (changed_path("from", from, &mut invalid), changed_path("to", to, &mut invalid));
        invalid.or(Request::Move { from, to, overwrite: overwrite.unwrap_or(false) })
    };
    let request = Fields::parse(&guest.body(body).await?).and_then(read).map_err(ApiError::bad_body)?;
    guest.ask(request).await.map(Json)
}

#[derive(ToSchema)]
struct FileRemoval {
    #[schema(required, nullable = false)]
    path: Option<ContainerPath>,
    /// With `true`, a folder is removed with all that is in it.
    recursive: Option<bool>,
}

/// Remove a file or a folder
///
/// A link is removed itself, and never followed.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/fs/remove", tag = "sandboxes", request_body = FileRemoval,
    responses((status = OK, description = "What was removed", body = FileInfo)))]
async fn remove_file(mut guest: Guest, body: Body) -> Described {
    let read = |mut fields: Fields| {
        let FileRemoval { path, recursive } =
            FileRemoval { path: fields.take("path"), recursive: fields.take("recursive") };
        let mut invalid = fields.finish();
        let path = changed_path("path", path, &mut invalid);
        invalid.or(Request::Remove { path, recursive: recursive.unwrap_or(false) })
    };
    let request = Fields::parse(&guest.body(body).await?).and_then(read).map_err(ApiError::bad_body)?;
    guest.ask(request).await.map(Json)
}
