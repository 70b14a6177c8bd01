"""The fields of `Settings` as optional command-line options."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from torsor.config.settings import Settings


def _build_option_field(field: "dataclasses.Field[Any]") -> tuple[str, Any, None]:
    parameter = Parameter(help=field.metadata["help"], negative=None if field.type is bool else "")
    return field.name, Annotated[field.type | None, parameter], None  # type: ignore[operator]


_FIELDS = [_build_option_field(field) for field in dataclasses.fields(Settings)]

if TYPE_CHECKING:
    SettingOptions = Settings
else:
    SettingOptions = Parameter(name="*", group="Settings")(
        dataclasses.make_dataclass("SettingOptions", _FIELDS, namespace={"__module__": __name__}, kw_only=True)
    )


def get_explicit_settings(options: SettingOptions | None) -> dict[str, Any]:
    """Return the settings that the command line gave, by name."""
    return {name: value for name, value in (vars(options) if options else {}).items() if value is not None}
