"""Results in a notebook: each one's main figures above a picture."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import shapely

from regkit.core.errors import RegkitError
from regkit.core.notebook import card
from regkit.report.charts import as_png, literal, new_chart
from regkit.report.class_map import draw_class_map
from regkit.workflows.classify_files import class_map_of
from regkit.workflows.classify_result import Classification
from regkit.workflows.cluster_files import Clustering
from regkit.workflows.correlate_files import Correlation, scatter_of
from regkit.workflows.quantify_pictures import heatmap_of
from regkit.workflows.quantify_result import Quantification
from regkit.workflows.subclassify_result import Subclassification

_MOST_LINES = 8


def quantification_card(result: Quantification) -> str:
    """The scores above their heatmap."""
    title = f"{result.marker.name} on {result.slide.path.name}: {result.score.headline}"
    scores = [f"{each.region.name}: {each.score.headline if each.score else each.reason}" for each in result.regions]
    lines = [*_first(scores), *result.notes]
    try:
        with result.slide.open() as slide:
            return card(title, lines, heatmap_of(result, slide.overview()))
    except RegkitError as error:
        return card(title, [*lines, f"No picture: {error}"], None)


def classification_card(result: Classification) -> str:
    """The diagnosis above the map of classes."""
    counts = ", ".join(f"{name} {count:,}" for name, count in result.tile_counts.items() if count)
    title = f"{result.slide.path.name}: {result.diagnosis.call or f'{len(result.grid):,} tiles'}"
    return card(title, [result.diagnosis.reason, f"Tiles: {counts}"], class_map_of(result))


def correlation_card(result: Correlation) -> str:
    """Each pair's r above the scatter plots."""
    lines = [
        f"{' and '.join(pair.markers)}: "
        + (pair.reason or "" if pair.pearson_r is None else f"r = {pair.pearson_r:.2f} in {pair.n_tiles:,} tiles")
        for pair in result.pairs
    ]
    title = f"Correlation in tiles of {result.settings['tile_um']:g} µm"
    return card(title, [*_first(lines), *result.notes], scatter_of(result))


def clustering_card(result: Clustering) -> str:
    """The clusters above their map, beside the tissue that was clustered."""
    names = [f"Cluster {number}" for number in range(1, result.clusters.k + 1)]
    title = f"{len(names)} clusters of {len(result.grid):,} tiles, by {result.features}"
    silhouette = result.tissue.with_pixels(np.where(result.tissue.pixels[..., None], 170, [255] * 3).astype(np.uint8))
    picture = draw_class_map(
        silhouette,
        result.tissue,
        result.grid,
        result.clusters.labels,
        names,
        lesion=shapely.MultiPolygon(),
        mpp=result.settings["mpp"],
        title="",
    )
    return card(title, [*(f"{name}: {why}" for name, why in result.refusals.items()), *result.notes], picture)


def cohort_card(result: Subclassification) -> str:
    """The cases without an answer, above a chart of the answers."""
    counts = Counter(row["subtype"] or row["status"] for row in result.rows)
    figure, (panel,) = new_chart(1, size=(7.5, 0.9 + 0.35 * len(counts)))
    names, cases = zip(*counts.most_common()[::-1], strict=True)
    panel.bar_label(panel.barh(list(map(literal, names)), cases, color="#2166ac"), padding=3)
    panel.set(xlabel="Cases", xticks=[], xmargin=0.1)
    doubts = [f"{row['case']}: {row['reason']}" for row in result.rows if row["status"] != "done"]
    title = f"{len(result.rows) - len(doubts)} of {len(result.rows)} cases subtyped"
    return card(title, [*_first(doubts), f"Report: {result.report}"], as_png(figure))


def _first(lines: Sequence[str]) -> list[str]:
    return [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES:,} more" * (len(lines) > _MOST_LINES)]
