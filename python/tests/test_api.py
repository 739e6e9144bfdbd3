"""The public names and signatures. `UPDATE_API=1` rewrites their list."""

import ast
import dataclasses
import enum
import graphlib
import importlib.util
import inspect
import os
from pathlib import Path

import tilewright
import tilewright.pytorch


def signature(function):
    whole = inspect.signature(function)
    bare = [it.replace(annotation=it.empty) for it in whole.parameters.values()]
    return str(inspect.Signature(bare))


def lines(path, item):
    if isinstance(item, enum.EnumMeta):
        yield from (f"{path}.{name}" for name in item.__members__)
    elif inspect.isclass(item):
        is_made_by_users = dataclasses.is_dataclass(item) or hasattr(item, "forward")
        yield path + (
            signature(item) if is_made_by_users and item.__name__ != "Conv2d" else ""
        )
        for name, member in sorted(vars(item).items()):
            if not name.startswith("_") and (
                inspect.isfunction(member) or isinstance(member, property)
            ):
                yield from lines(f"{path}.{name}", member)
    else:
        yield path + (signature(item) if callable(item) else "")


def test_the_api_is_the_listed_one():
    found = [
        line
        for module in (
            tilewright,
            tilewright.recipe,
            tilewright.pytorch,
            tilewright.sim,
        )
        for name in module.__all__
        for line in lines(f"{module.__name__}.{name}", getattr(module, name))
    ]
    listed = Path(__file__).parents[2] / "api" / "python.txt"
    if os.environ.get("UPDATE_API"):
        listed.write_text("".join(f"{line}\n" for line in found))
    assert found == listed.read_text().splitlines()


def test_the_packages_modules_form_no_import_cycle():
    root, imports = Path(tilewright.__file__).parent, {}
    for path in root.rglob("*.py"):
        package = ".".join(path.parent.relative_to(root.parent).parts)
        found = imports[f"{package}.{path.stem}".removesuffix(".__init__")] = []
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                for name in (
                    [node.module] if node.module else [it.name for it in node.names]
                ):
                    found.append(
                        importlib.util.resolve_name("." * node.level + name, package)
                    )
    assert "tilewright._torch_operators" in imports["tilewright._arguments"]
    graphlib.TopologicalSorter(imports).prepare()
