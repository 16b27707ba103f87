from negsync.kube.client import KubeClient
from negsync.kube.events import Events
from negsync.kube.resources import SERVICES
from negsync.model.objects import Key, Service
from tests.support.manual_clock import ManualClock


class Recorder:
    """Posts on the test's own thread, when asked."""

    def __init__(self, cluster, client=None, own_namespace="default"):
        self.clock, self._jobs = ManualClock(), []
        self._cluster = cluster
        self.events = Events(cluster.kube if client is None else client, self, self.clock, own_namespace)

    def spawn(self, job):
        self._jobs.append(job)

    def service(self, name="web"):
        self._cluster.create_service(name)
        return SERVICES.get(self._cluster.kube, Key(self._cluster.namespace, name))

    def post(self, service, *messages, warning=False):
        for message in messages:
            self.events.record(service, "Tested", message, warning=warning)
        while self._jobs:
            self._jobs.pop()()


def counts(cluster, name="web"):
    return {event["message"]: event["count"] for event in cluster.events(name)}


def test_repeats_are_folded_into_one_event(cluster):
    recorder = Recorder(cluster)
    web = recorder.service()
    recorder.post(web, "same", "other", warning=True)
    recorder.clock.sleep(90)
    recorder.post(web, "same", "same", warning=True)

    assert counts(cluster) == {"same": 3, "other": 1}
    event = next(each for each in cluster.events("web") if each["message"] == "same")
    assert (event["type"], event["reason"], event["involvedObject"]["uid"]) == ("Warning", "Tested", web.uid)
    assert event["firstTimestamp"] < event["lastTimestamp"]


def test_a_repeat_of_an_event_that_expired_is_a_new_one(cluster):
    recorder = Recorder(cluster)
    web = recorder.service()
    recorder.post(web, "same")
    cluster.delete("Event", "")
    recorder.post(web, "same", "same")
    assert counts(cluster) == {"same": 2}


def test_each_service_gets_a_burst_and_then_one_event_a_minute(cluster):
    recorder = Recorder(cluster)
    noisy, quiet = recorder.service("noisy"), recorder.service("quiet")
    recorder.post(noisy, *map(str, range(40)))
    recorder.post(quiet, "heard")
    assert set(counts(cluster, "noisy")) == set(map(str, range(25)))
    assert counts(cluster, "quiet") == {"heard": 1}

    recorder.clock.sleep(60)
    recorder.post(noisy, "first", "second")
    assert counts(cluster, "noisy").keys() & {"first", "second"} == {"first"}


def test_a_long_message_is_cut_between_characters(cluster):
    recorder = Recorder(cluster)
    recorder.post(recorder.service(), "\u20ac" * 1000)
    assert counts(cluster) == {"\u20ac" * 341: 1}


def test_control_codes_are_escaped(cluster):
    recorder = Recorder(cluster)
    recorder.post(recorder.service(), "a\x1b[2J\nb\u202e")
    assert counts(cluster) == {r"a\x1b[2J\nb\u202e": 1}


class Posted(list):
    """A client that only notes each Event's message. `during` runs while a request is under way."""

    def during(self):
        pass

    def request(self, method, path, body, **options):
        self.during()
        self.append(body["message"])


def service_in(namespace, name="web"):
    return Service(Key(namespace, name))


def test_normal_events_neither_use_up_the_limit_of_warnings_nor_go_before_them():
    recorder = Recorder(None, posted := Posted())
    for number in range(100):
        recorder.events.record(service_in("shop"), "Attached", str(number))
    recorder.post(service_in("shop"), "trouble", warning=True)
    assert posted == ["trouble", *map(str, range(25))]


def test_a_flood_in_one_namespace_neither_delays_nor_drops_the_event_of_another():
    recorder = Recorder(None, posted := Posted())
    recorder.events.record(service_in("shop"), "Tested", "early")
    for number in range(2100):
        recorder.events.record(service_in("noisy", f"web-{number}"), "Tested", "noise", warning=True)
    recorder.post(service_in("pay"), "late")
    assert posted[:3] == ["early", "noise", "late"]
    assert len(posted) == 2002


def test_a_namespace_whose_request_hangs_holds_up_no_other():
    recorder = Recorder(None, posted := Posted())

    def hang():
        del posted.during
        recorder.events.record(service_in("slow"), "Tested", "queued")
        recorder.post(service_in("shop"), "other")

    posted.during = hang
    recorder.post(service_in("slow"), "hung")
    assert posted == ["other", "hung", "queued"]


def test_an_event_that_fails_stops_no_later_one(cluster, proxy):
    recorder = Recorder(cluster, KubeClient(str(proxy.kubeconfig)))
    proxy.fail(500, when=lambda request: b"refused" in request.body)
    recorder.post(recorder.service(), "refused", "later")
    assert counts(cluster) == {"later": 1}


def test_where_a_namespace_takes_no_event_it_goes_to_the_controllers_own(cluster, new_cluster, proxy):
    own = new_cluster()
    recorder = Recorder(cluster, KubeClient(str(proxy.kubeconfig)), own.namespace)
    proxy.fail(403, path=cluster.namespace)
    recorder.post(recorder.service(), "left behind", "left behind")
    assert counts(own) == {"left behind": 2}
    assert own.events()[0]["involvedObject"]["namespace"] == cluster.namespace
