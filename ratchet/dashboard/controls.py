"""What a person can click or type in. static/page.js and static/keys.js make it work."""

from collections.abc import Callable, Mapping

import msgspec

from ratchet.dashboard import url
from ratchet.dashboard.action import PageAction
from ratchet.reporting.markup import Content, Html, button, muted, notice, tag, ticked
from ratchet.text import digest

READ_ONLY = notice(
    "plain", ticked("This dashboard is read-only. To change things here, start it with `--allow-writes`.")
)


def row(*controls: Content) -> Html:
    return tag(".controls", controls)


def select(
    label: str,
    name: str,
    options: Mapping[str, str],
    value: str | None = None,
    *,
    unset: str = "Any",
    resets: tuple[str, ...] = (),
) -> Html:
    """`options` maps a parameter's values to their labels. Without a `value`, it can be `unset`."""
    chosen, cleared = value or url.get(name), dict.fromkeys(("page", *resets))
    labels: dict[str | None, str] = {} if value else {None: unset}
    if chosen and chosen not in options:
        labels[chosen] = chosen
    labels.update(options.items())
    choices = (
        tag("option", text, value=url.here(**cleared, **{name: option}), selected=option == chosen)
        for option, text in labels.items()
    )
    return tag("label", label, tag("select", choices, data_goes=True, aria_label=label))


def parameter(label: str, name: str, kind: str, placeholder: str | None = None) -> Html:
    """An input of the type `kind`, which shows a parameter of the address and changes it."""
    value, others = url.get(name), url.here(**{name: None, "page": None})
    state = {"checked": bool(value)} if kind == "checkbox" else {"value": value, "placeholder": placeholder}
    box = tag("input", type=kind, data_parameter=name, data_from=others, **state)
    if kind == "checkbox":
        return tag("label.tick", box, label)
    return tag("label.grow" if kind == "search" else "label", label, box)


def form(*content: Content, look: str = "") -> Html:
    """Buttons and their boxes. It ends with the place for what the last action said."""
    return tag(look, content, tag("", data_said=True), data_form=True)


def act(
    label: str,
    action: PageAction,
    *,
    key: str | None = None,
    then: str | None = None,
    moves_on: bool = False,
    primary: bool = False,
    enabled: bool = True,
) -> Html:
    """`then` is where to go once it is done. Where one that `moves_on` has none, later keys are dropped."""
    encoded = msgspec.json.encode(action).decode().replace("<", r"\u003c").replace(">", r"\u003e")
    return tag(
        "button.button" + ".primary" * primary,
        label,
        data_act=encoded,  # with no angle bracket, or the browser's sanitiser might drop it
        data_key=key,
        data_then=then,
        data_moves_on=moves_on,
        disabled=not enabled,
    )


def box(label: str, name: str, about: object, *, key: str | None = None, saved_by: str | None = None) -> Html:
    """A field of `Typed`. Its unsaved text stays in the browser, with what it is `about`."""
    draft = f"draft-{name}-{digest(about)}"
    area = tag("textarea", rows="2", data_field=name, data_draft=draft, data_key=key, data_saved_by=saved_by)
    return tag("label.grow", label, area)


def field(label: str, name: str, value: str, *, grow: bool = False) -> Html:
    """A field of `Typed`, on one line. Enter presses the button beside it."""
    return tag("label.grow" if grow else "label", label, tag("input", value=value, data_field=name))


def choice(label: str, name: str, options: Mapping[str, str]) -> Html:
    """A field of `Typed`. `options` maps its values to their labels."""
    choices = (tag("option", text, value=option or True) for option, text in options.items())
    return tag("label", label, tag("select", choices, data_field=name))


def legend(keys: Mapping[str, str]) -> Html:
    """What each key does. Keys work only on a page that has this."""
    return tag(
        ".keys", (tag("span", tag("kbd", key), " ", does) for key, does in keys.items()), data_keys=True
    )


def stepper(place: int, total: int, address: Callable[[int], str]) -> Html:
    """Previous and Next, on the keys k and j. Places count from 0."""

    def step(label: str, key: str, to: int) -> Html:
        if not 0 <= to < total:
            return tag("span.button.off", label)
        return tag("a.button", label, href=address(to), data_key=key)

    where = muted(f"{place + 1:,} of {total:,}")
    return tag(".pager", where, step("Previous", "k", place - 1), step("Next", "j", place + 1))


def pager(total: int, start: int, size: int = url.PAGE_SIZE, name: str = "page") -> Html | None:
    """`name` is the parameter with the page's number. A pager of a part of the page keeps the scroll."""
    if total <= size and not start:
        return None
    page, last = start // size + 1, max(1, -(-total // size))
    turns = {"First": 1, "Previous": min(page - 1, last), "Next": page + 1, "Last": last}
    shown = f"{start + 1:,} to {min(total, start + size):,} of {total:,}" if start < total else "Past the end"
    buttons = (
        button(url.here(**{name: n}), label)
        if 1 <= n <= last and n != page
        else tag("span.button.off", label)
        for label, n in turns.items()
    )
    return tag(".pager" + ".keep-place" * (name != "page"), muted(shown), buttons)
