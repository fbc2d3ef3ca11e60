import pytest

from bulkhead.diagnose.doctor.fair_sharing import findings
from tests.planner.builders import burst_pool

NEW, OLD = (f"apiVersion: config.kueue.x-k8s.io/{version}\n" for version in ("v1beta2", "v1beta1"))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (NEW + "fairSharing: {preemptionStrategies: [LessThanInitialShare]}", "ok Teams share fairly"),
        (OLD + "fairSharing: {enable: true, preemptionStrategies: [LessThanInitialShare]}", "ok Teams share fairly"),
        (NEW, "warn Fair sharing is off"),
        (OLD + "fairSharing: {preemptionStrategies: [LessThanInitialShare]}", "warn Fair sharing is off"),
        (OLD + "fairSharing: {enable: true}", "warn Fair sharing may stop must-finish"),
        (NEW + "fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare]}", "warn Fair sharing may stop"),
        ("a: [", "warn No ConfigMap"),
        ("", "warn No ConfigMap"),
        (None, "warn No ConfigMap"),
    ],
)
def test_kueues_configuration_is_judged(settings, said):
    config_maps = [] if settings is None else [{"data": {"controller_manager_config.yaml": settings}}]
    [found] = findings([burst_pool()], config_maps)
    assert f"{found.result} {found.message}".startswith(said)
