"""What `relabel` makes of a mapping, and of the settings that name classes."""

from collections.abc import Mapping, Sequence
from typing import Any

from fourfold._errors import InputError, show
from fourfold._types import Label
from fourfold.inputs.labels.rules import LabelRules, implied_positive, label_setting
from fourfold.inputs.labels.vocabulary import kind_of


class Renaming:
    def __init__(self, mapping: Any) -> None:
        self.complete = not isinstance(mapping, Mapping)
        """Whether it is a sequence, which lists all the classes."""
        if self.complete and (
            isinstance(mapping, str | bytes | set | frozenset) or not hasattr(mapping, "__len__")
        ):
            raise InputError(
                f"mapping must be a dict, or a list of names for the classes from 0 up; got {show(mapping)}"
            )
        items = mapping.tolist() if hasattr(mapping, "tolist") else mapping
        self.names: dict[Label, Label] = {
            label_setting(old, "mapping"): label_setting(new, "mapping")
            for old, new in (enumerate(items) if self.complete else items.items())
        }

    def of(self, classes: Sequence[Label], *, closed: bool, merging: bool = False) -> list[Label]:
        """The new name of each class. Unless they are `closed`, the mapping may also name others."""
        known = set(classes)
        for old in self.names if classes else ():
            if old not in known and (closed or kind_of(old) != kind_of(classes[0])):
                raise InputError(
                    f"mapping renames {show(old)}, but the classes are {show(list(classes[:7]))}"
                )
        for old in classes if self.complete else ():
            if old not in self.names:
                raise InputError(
                    f"mapping names the classes 0 to {len(self.names) - 1}, but one is {show(old)}. "
                    "List more names, or pass a dict"
                )
        new = [self.names.get(old, old) for old in classes]
        if len(set(map(type, new))) > 1:
            raise InputError(f"the classes would be both integers and strings: {show(new)}. Rename them all")
        if not merging and len(set(new)) < len(new):
            raise InputError(
                "mapping gives several classes one name, but these counts cannot be added. "
                "Only a Confusion with its matrix, and with no threshold or top_k, can merge classes"
            )
        return new

    def settings(self, rules: LabelRules, classes: Sequence[Label], declare: bool) -> dict[str, Any]:
        """`labels`, `positive` and `ignore` for the renamed classes, the same ones having those roles."""
        new = [self.names.get(old, old) for old in classes]
        ignore = self.names.get(rules.ignore, rules.ignore) if rules.ignore is not None else None
        if any((name == ignore) != (old == rules.ignore) for old, name in zip(classes, new, strict=True)):
            raise InputError(f"mapping gives a counted class the name {show(ignore)}, which is ignored")
        positive = rules.positive
        if positive is None and rules.ignore != 1 and classes:
            positive = implied_positive([old for old in classes if old != rules.ignore])
        if positive is not None and (rules.positive is not None or positive in classes):
            positive = self.names.get(positive, positive)
        else:
            positive = None
        if rules.positive is None and positive == implied_positive([name for name in new if name != ignore]):
            positive = None
        return {
            "labels": list(dict.fromkeys(new)) if declare else None,
            "positive": positive,
            "ignore": ignore,
        }

    def binary_settings(self, rules: LabelRules, negative: Label) -> dict[str, Any]:
        """Likewise where only the positive class and the rest are counted."""
        if rules.declared is not None:
            classes = rules.declared.labels.tolist()
        elif rules.positive is None:
            classes = [-1 if -1 in self.names and not negative else negative, 1]
        else:  # The rest are not known by name.
            classes = list(dict.fromkeys([*self.names, rules.positive]))
        declare = rules.declared is not None or rules.positive is None or self.complete
        self.of(classes, closed=True)
        return self.settings(rules, classes, declare)
