"""Generates docs/reference.md from the docstrings of the public names."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import spark_eval
from manual.examples import ROOT
from spark_eval.api.base import BaseResult
from spark_eval.backends.label_join.join_spec import JoinRule, LabelJoin
from spark_eval.report.plots import Plots

PAGE = ROOT / "docs" / "reference.md"
CALLS = """evaluate evaluate_multiclass evaluate_ranking score_distribution group_auc weak_segments characteristics read
join_labels load history rollup merge monitor"""
OTHER_NAMES = """Gate Characteristics GroupAucResult BinaryEvaluator MulticlassEvaluator SparkEvalError NoDataError
SparkEvalWarning"""
INTRO = """# Reference

This page is generated from the docstrings by `make docs`. In its examples, `result` is the evaluation of four rows with
the labels 0, 0, 1, 1 and the scores 0.25, 0.5, 0.375, 0.75. `two_models` adds the model `new`, `by_sample` has two
segments, `multi` has three classes, `ranked` has two lists, and `directory` is a temporary `Path`.
"""


def _format_signature(function: Any) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "evaluation")
    ]
    return str(inspect.Signature(parameters)).replace("'", '"')


def _convert_paragraph(paragraph: str) -> str:
    """Convert one paragraph of a Google-style docstring to Markdown."""
    heading, _, indented_body = paragraph.partition("\n")
    body = textwrap.dedent(indented_body)
    if heading in ("Args:", "Attributes:"):
        items = re.sub(r"\n +", " ", body).splitlines()
        return "\n".join("- `{}`: {}".format(*item.split(": ", 1)) for item in items)
    if heading in ("Returns:", "Raises:"):
        return f"**{heading}** {body}"
    if heading == "Example:":
        return f"```pycon\n{body.replace('  # doctest: +SKIP', '')}\n```"
    return paragraph


def _convert_docstring(docstring: str) -> str:
    return "\n\n".join(map(_convert_paragraph, docstring.split("\n\n")))


def _format_entry(name: str, member: Any, level: int) -> str:
    is_called = callable(member) and (not inspect.isclass(member) or member is spark_eval.Gate)
    call = f"```py\n{name}{_format_signature(member)}\n```\n\n" if is_called else ""
    return f"{'#' * level} {name}\n\n{call}{_convert_docstring(inspect.getdoc(member) or '')}\n"


def _format_members(title: str, public_class: type, prefix: str) -> Iterator[str]:
    yield f"## {title}\n\n{_convert_docstring(inspect.getdoc(public_class) or '')}\n"
    for name, member in vars(public_class).items():
        if name[0] != "_" and (callable(member) or isinstance(member, property | cached_property)) and member.__doc__:
            yield _format_entry(f"{prefix}.{name}", member, 3)


def render_reference() -> str:
    parts = [INTRO, "## Calls\n", *(_format_entry(name, getattr(spark_eval, name), 3) for name in CALLS.split())]
    for title, public_class, prefix in (
        ("Every result", BaseResult, "result"),
        ("Result", spark_eval.Result, "result"),
        ("MulticlassResult", spark_eval.MulticlassResult, "multi"),
        ("RankingResult", spark_eval.RankingResult, "ranked"),
        ("Plots", Plots, "result.plot"),
    ):
        parts += _format_members(title, public_class, prefix)
    parts.append("## Other names\n")
    for public_object in (*(getattr(spark_eval, name) for name in OTHER_NAMES.split()), JoinRule, LabelJoin):
        parts.append(_format_entry(public_object.__name__, public_object, 3))
        if public_object in (spark_eval.GroupAucResult, LabelJoin):
            parts += list(_format_members("", public_object, public_object.__name__))[1:]
    return "\n".join(parts)
