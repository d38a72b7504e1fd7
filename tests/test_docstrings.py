"""Every module, and every public class, function and method, has a docstring."""

import ast

from support.sources import source_modules

DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def definitions(node):
    """What a module or a class defines, also under an `if` or a `try`."""
    for child in ast.iter_child_nodes(node):
        yield from [child] if isinstance(child, DEFINITIONS) else definitions(child)


def base_names(node):
    return {ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in node.bases}


def undocumented(trees):
    """The dotted names that lack a docstring. A method may leave it to the one that it overrides or implements."""
    classes = [node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]

    def methods(node):
        """Without properties, for which an implementation may have plain attributes."""
        return {one.name for one in definitions(node) if "property" not in map(ast.unparse, one.decorator_list)}

    def documented(node):
        """With those of its base classes, and of any protocol whose methods it all has."""
        parents = [one for one in classes if one is not node and one.name in base_names(node)]
        protocols = [one for one in classes if "Protocol" in base_names(one) and set() < methods(one) <= methods(node)]
        own = {one.name for each in (node, *protocols) for one in definitions(each) if ast.get_docstring(one)}
        return own.union(*map(documented, parents))

    def lacking(prefix, parent):
        known = documented(parent) if isinstance(parent, ast.ClassDef) else set()
        known |= {one.name for one in definitions(parent) if ast.get_docstring(one)}  # of overloads, one is enough
        for node in (one for one in definitions(parent) if not one.name.startswith("_")):
            if node.name not in known and "override" not in map(ast.unparse, node.decorator_list):
                yield f"{prefix}.{node.name}"
            if isinstance(node, ast.ClassDef):
                yield from lacking(f"{prefix}.{node.name}", node)

    for module, tree in trees.items():
        if not ast.get_docstring(tree):
            yield module
        yield from lacking(module, tree)


def test_everything_public_has_a_docstring():
    assert list(undocumented(source_modules())) == []


def test_a_missing_docstring_is_noticed():
    source = """
class Store(Protocol):
    "A store."
    def get(self): "Read."
    def put(self): "Write."
class Memory:
    def get(self): ...
    def put(self): ...
    def clear(self): ...
    def _grow(self): ...
class Cache(Memory):
    "A cache."
    def get(self): ...
class Queue:
    "A queue, and no store."
    def put(self): ...
if True:
    def helper(): ...
"""
    found = list(undocumented({"m": ast.parse(source)}))
    assert found == ["m", "m.Memory", "m.Memory.clear", "m.Queue.put", "m.helper"]
