from types import SimpleNamespace

import pytest

from tests.support import metrics
from vqa.reporting.wandb_curve import log_risk_coverage


@pytest.mark.slow
def test_the_chart_ends_at_the_runs_error_and_is_the_one_that_the_dashboard_shows(run, tmp_path):
    from vqa.reporting.wandb_dashboard import build_dashboard

    logged = {}
    log_risk_coverage(SimpleNamespace(log=logged.update), tmp_path)
    assert not logged
    log_risk_coverage(SimpleNamespace(log=logged.update), run)
    ((key, chart),) = logged.items()
    assert chart.table.data[-1][:2] == pytest.approx([100, 100 - metrics(run)["val"]["accuracy"]])
    chart.set_key(key)
    panel = build_dashboard("team", "vqa").sections[0].panels[-1]
    assert panel.query["summaryTable"]["tableKey"] == chart.spec.table_key
    assert panel.chart_name == chart.spec.spec_name
    assert panel.chart_fields.items() <= chart.spec.fields.items()
