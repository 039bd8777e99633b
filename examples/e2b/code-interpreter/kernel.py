"""Runs in each kernel as it starts. It adds the formats `data` and `chart`, and the functions that `server.py` calls.

Its names are in the user's namespace, so each begins with `_davit_`.
"""


def _davit_set_up() -> None:
    import builtins
    import json
    import os
    import runpy
    import sys
    from typing import Any

    from IPython.core.formatters import JSONFormatter
    from IPython.core.getipython import get_ipython

    def add_format(name: str, module: str, kind: str, describe: Any) -> None:
        formatters, mime = get_ipython().display_formatter, f"application/vnd.davit.{name}+json"

        # IPython forgets what is registered for figures when Matplotlib is first used, so nothing is registered.
        def lookup(value: object) -> Any:
            if not isinstance(value, getattr(sys.modules.get(module), kind, ())):
                raise KeyError(kind)
            return describe

        formatter = JSONFormatter(parent=formatters, format_type=mime, print_method=f"_repr_davit_{name}_")
        formatter.lookup = lookup
        formatters.formatters[mime] = formatter
        formatters.active_types = [*formatters.active_types, mime]

    def table(frame: Any) -> dict[str, Any]:
        split = json.loads(frame.to_json(orient="split", date_format="iso", default_handler=str))
        return {str(name): [row[at] for row in split["data"]] for at, name in enumerate(split["columns"])}

    def chart(figure: Any) -> Any:
        return runpy.run_path("/opt/interpreter/charts.py")["describe"](figure)

    add_format("data", "pandas", "DataFrame", table)
    add_format("chart", "matplotlib.figure", "Figure", chart)

    displaced: dict[str, str | None] = {}

    def lend(variables: dict[str, str]) -> None:
        displaced.update({name: os.environ.get(name) for name in variables})
        os.environ.update(variables)

    def take_back(variables: dict[str, str]) -> None:
        for name in variables:
            earlier = displaced.pop(name, None)
            os.environ.pop(name, None)
            if earlier is not None:
                os.environ[name] = earlier

    # As built-ins, they outlast `%reset`.
    functions = {"set": os.environ.update, "lend": lend, "take_back": take_back}
    vars(builtins).update({f"_davit_{name}_variables": function for name, function in functions.items()})


_davit_set_up()
del _davit_set_up
