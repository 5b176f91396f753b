"""`roadextract evaluate`."""

from pathlib import Path
from typing import Any

import click

from roadextract.cli import options
from roadextract.cli.program import Command, Report


@click.command(cls=Command)
@click.argument("data", required=False, type=click.Path(path_type=Path))
@options.make_vector_option("truth", "Ground truth: a mask, a line layer or a directory of them.")
@options.make_vector_option("proposal", "Prediction: a mask, a line layer or a directory of them.")
@options.input_option("--split", help="Split of DATA.  [default: valid, if it has splits]")
@options.inference
@options.graph
@options.reading
@options.input_option("--nodata", **options.PIXEL_VALUE, help="NoData of DATA's imagery or of two masks.")
@options.mask_values
@options.mask_nodata
@options.mask_option("--classes", type=int, metavar="N", help="Score masks of the classes 0 to N-1 by mIoU.")
@options.mask_option("--ignore", type=int, metavar="VALUE", help="Unlabelled value, with --classes.")
@options.area_option("--ignore-coverage", is_flag=True, help="Count roads in NoData of --proposal as missed.")
@options.output_option(
    "--errors",
    type=click.Path(path_type=Path, file_okay=False),
    help="Directory for error images: white true positive, blue false positive, red false negative.",
)
@options.overwrite
@options.hardware
def evaluate(**settings: Any) -> Report:
    """Score a model on labelled imagery, or one mask or line layer against another.

    \b
    Examples:
      roadextract evaluate dataset --model run
      roadextract evaluate --truth map.gpkg --proposal roads.gpkg
    """
    from roadextract.api.evaluate import evaluate

    summary = evaluate(**settings).summary()
    return Report(summary, _format_table(summary))


def _format_table(summary: dict[str, Any]) -> str:
    def format_row(name: str, *values: float | str | None) -> str:
        cells = ("-" if v is None else v if isinstance(v, str) else f"{v:.4f}" for v in values)
        return f"{name:14}" + "".join(f"{cell:>11}" for cell in cells)

    if "miou" in summary:
        rows = [format_row("", "IoU", "F1"), format_row("mean", summary["miou"], summary["mean_f1"])]
        names = summary.get("class_names") or [f"class {n}" for n in range(len(summary["class_iou"]))]
        rows += map(format_row, names, summary["class_iou"])
    else:
        rows = [format_row("", "precision", "recall", "F1", *["IoU"] * (summary["iou"] is not None))]
        for name, prefix in (("pixels", ""), ("centreline", "centreline_"), ("TOPO", "topo_")):
            keys = [prefix + key for key in ("precision", "recall", "f1", "iou") if prefix + key in summary]
            if summary[keys[0]] is not None:
                rows.append(format_row(name, *(summary[key] for key in keys)))
    if summary["apls"] is not None:
        rows.append(
            f"\nAPLS {summary['apls']:.4f} (truth onto proposal {summary['truth_onto_proposal']:.4f}, "
            f"proposal onto truth {summary['proposal_onto_truth']:.4f})"
        )
    if summary["coverage"] not in (None, 1):
        rows.append(f"The proposal has data on {summary['coverage']:.1%} of the labelled area.")
    if summary["sampled"]:
        rows.append("The network is large, so TOPO or APLS comes from a seeded sample.")
    if len(summary["tiles"]) > 1:
        rows.append(f"Over {len(summary['tiles'])} tiles.")
    return "\n".join(rows)
