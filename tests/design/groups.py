"""Item groups for tests that need no study directory."""

from evalkit.design.groups import Item, ItemGroup
from evalkit.domains import get_domain


def build_group(task_name, item_count=1000):
    """Return a group for system x or, for a pairwise task, systems x and y in alternating display order."""
    task = get_domain().tasks[task_name]
    orders = [("x", "y"), ("y", "x")] if task.kind == "pairwise" else [("x", "")] * 2
    items = [Item(task_name, f"p{index}", *orders[index % 2], f"p{index}", "", {}) for index in range(item_count)]
    return ItemGroup(task_name, task, *orders[0], task_name, items)
