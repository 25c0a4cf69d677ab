"""Run the notebook's cells in order, as a kernel would."""

import ast
import json
from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "first-experiment.ipynb"
CELLS = [x for x in json.loads(NOTEBOOK.read_text("utf-8"))["cells"] if x["cell_type"] == "code"]


def test_the_outputs_are_cleared():
    assert {(len(cell["outputs"]), cell["execution_count"]) for cell in CELLS} == {(0, None)}


@pytest.mark.slow
def test_the_cells_show_a_result_a_table_and_a_picture():
    names, shown = {}, []
    for cell in CELLS:
        *steps, last = ast.parse("".join(cell["source"])).body
        exec(compile(ast.Module(steps, []), NOTEBOOK.name, "exec"), names)
        shown.append(eval(compile(ast.Expression(last.value), NOTEBOOK.name, "eval"), names))
    result, table, figure = shown
    assert "1,000 runs" in repr(result)
    # Garivier and Cappé (2011), figure 1: 76.5 pulls of the arm whose gap is 0.1.
    row = table.loc["c * log(t)", 1.0]
    assert abs(row.final_regret - 7.65) < 4 * row.final_stderr
    assert figure._repr_png_().startswith(b"\x89PNG")
