"""What the chart gives the placeholders."""

from tests.chart.test_chart import objects

NAME = "pinfold-placeholder"


def test_they_outrank_every_workload_and_are_not_critical():
    rendered = objects()
    chosen = rendered["PodTemplate", NAME]["template"]["spec"]["priorityClassName"]
    priority = rendered["PriorityClass", chosen]
    assert (priority["value"], priority["preemptionPolicy"]) == (10**9, "Never")


def test_they_get_the_charts_image_and_labels_and_stay_out_of_its_workloads():
    labels = {"team": "infra", "app.kubernetes.io/component": "agent"}
    rendered = objects(image={"tag": "7"}, imagePullSecrets=[{"name": "pull"}], podLabels=labels)
    pod = rendered["PodTemplate", NAME]["template"]
    assert pod["spec"]["containers"][0]["image"] == "localhost/pinfold:7"
    assert pod["spec"]["imagePullSecrets"] == [{"name": "pull"}]
    assert [pod["metadata"]["labels"][key] for key in labels] == ["infra", "placeholder"]


def test_without_the_controller_there_is_neither_their_owner_nor_the_right_to_make_them():
    assert [kind for kind, name in objects(controller={"enabled": False}) if name == NAME] == []
