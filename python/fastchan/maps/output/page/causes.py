"""A verdict and a diagnosis as a page's data."""

from typing import Any

from fastchan._text import printable
from fastchan.maps.analysis.acceptance import CANNOT_TELL, VERDICTS, WHOLE, Acceptance, advice, percent
from fastchan.maps.analysis.diagnosis.diagnosis import Diagnosis
from fastchan.maps.analysis.diagnosis.wording import cells_text
from fastchan.maps.output.page.packing import Frame

_MOST_ROWS, _MOST_CHECKS = 50, 200


def verdict_data(acceptance: Acceptance, frame: Frame, resolution: float) -> dict[str, Any]:
    """With the worst checks first."""
    import shapely

    def check(row: dict[str, Any], shape: Any) -> dict[str, Any]:
        parts = [] if row["zone"] == WHOLE else shapely.get_parts(shapely.get_parts(shape))
        share = row["share"] >= 0 and f"{percent(row['share'])} ({percent(row['low'])} to {percent(row['high'])})"
        return {
            "zone": printable(row["zone"]),
            "target": printable(f"{row['target']} in {100 * row['required']:g}% of the {row['by']}"),
            "state": row["verdict"],
            "share": share or "",
            "advice": advice(row) if row["verdict"] == CANNOT_TELL else "",
            "outlines": [frame.outline(own, resolution) for own in parts if own.area],
        }

    rows = list(zip(acceptance.table.to_dict("records"), acceptance.shapes, strict=True))
    rows.sort(key=lambda own: VERDICTS.index(own[0]["verdict"]))
    return {
        "state": acceptance.verdict,
        "text": printable(acceptance.sentence[len(acceptance.verdict) :]),
        "notes": [printable(note) for note in acceptance.notes],
        "confidence": acceptance.confidence,
        "checks": [check(*own) for own in rows[:_MOST_CHECKS]],
        "numChecks": len(rows),
    }


def causes_data(diagnosis: Diagnosis, frame: Frame, resolution: float) -> dict[str, Any]:
    def finding(row: Any) -> dict[str, Any]:
        return {
            "cause": row.cause,
            "confidence": round(row.confidence, 3) if row.cause else None,
            "evidence": printable(row.evidence),
            "at": frame.places([row.x, row.y])[0].tolist(),
        }

    handovers = diagnosis.handovers
    return {
        "thresholds": {printable(name): value for name, value in diagnosis.thresholds.items()},
        "lacks": diagnosis.lacks,
        "areas": [
            finding(row) | {"outline": frame.outline(row.geometry, resolution)}
            for row in diagnosis.areas[:_MOST_ROWS].itertuples()
        ],
        "numAreas": len(diagnosis.areas),
        "handovers": [
            finding(row)
            | {
                "pair": printable(f"{cells_text([row.from_cell_id])} → {cells_text([row.to_cell_id])}"),
                "counts": [row.passes, row.handovers, row.ping_pongs, row.late],
            }
            for row in handovers[:_MOST_ROWS].itertuples()
        ],
        "numPlaces": len(handovers),
        "totals": [int(handovers[name].sum()) for name in ("handovers", "ping_pongs", "late")],
    }
