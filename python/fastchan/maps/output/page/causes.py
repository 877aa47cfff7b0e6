"""A diagnosis as a page's data."""

from typing import Any

from fastchan._text import printable
from fastchan.maps.analysis.diagnosis.diagnosis import Diagnosis
from fastchan.maps.analysis.diagnosis.wording import cells_text
from fastchan.maps.output.page.packing import Frame

_MOST_ROWS = 50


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
