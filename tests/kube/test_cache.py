"""Lists, watches and our own writes race. The cache ends with the newest of each object, whatever their order."""

import threading

from bulkhead.kube.cache.kind_cache import Cache
from bulkhead.kube.client.rest import ListPage

KEY = ("", "a")


def obj(version, value=None, name="a", uid="first"):
    return {"metadata": {"name": name, "uid": uid, "resourceVersion": str(version)}, "value": value or version}


def cache(*listed, at=10):
    changes = []
    made = Cache(threading.RLock(), lambda raw: raw["value"], lambda _, old, new, own: changes.append((old, new)))
    made.relist([ListPage(list(listed), str(at))])
    changes.clear()
    return made, changes


def values(made):
    return {name: entry.record for (_, name), entry in made.entries.items()}


def test_a_late_event_does_not_take_back_our_write():
    made, changes = cache(obj(5))
    made.put(obj(13))
    made.observe("MODIFIED", obj(12))
    made.observe("MODIFIED", obj(13))
    assert changes == [(5, 13)]


def test_a_late_answer_does_not_bring_back_what_was_deleted():
    made, _ = cache(obj(5))
    made.observe("DELETED", obj(13))
    made.put(obj(12))
    assert values(made) == {}


def test_our_deletion_outlasts_older_events_and_its_own_event_spares_a_successor():
    made, _ = cache(obj(5))
    made.forget(KEY, "first")
    made.observe("MODIFIED", obj(11))
    assert values(made) == {}
    made.put(obj(13, uid="second"))
    made.observe("DELETED", obj(12))
    assert values(made) == {"a": 13}


def test_a_heartbeat_moves_the_version_and_is_no_change():
    made, changes = cache(obj(5, "same"))
    made.observe("MODIFIED", obj(11, "same"))
    assert (changes, made.entries[KEY].version) == ([], 11)


def test_a_list_drops_what_went_unseen_and_keeps_what_was_written_meanwhile():
    made, _ = cache(obj(5), obj(6, name="gone"))

    def pages():
        made.put(obj(21))
        made.put(obj(22, name="new"))
        yield ListPage([obj(15)], "20")

    made.relist(pages())
    assert values(made) == {"a": 21, "new": 22}


def test_after_a_restore_of_etcd_the_older_versions_are_the_truth():
    made, _ = cache(obj(900), at=1000)
    made.relist([ListPage([obj(5)], "10")])
    made.observe("MODIFIED", obj(11))
    assert values(made) == {"a": 11}
    assert made.went_back


def test_a_restore_that_raises_the_versions_brings_a_deleted_object_back():
    made, _ = cache(obj(5))
    made.forget(KEY, "first", own=False)
    made.relist([ListPage([obj(5)], "1000000")])
    assert (values(made), made.went_back) == ({"a": 5}, False)


def test_an_event_that_overtakes_the_first_list_after_a_restore_stands():
    made, _ = cache(obj(900), at=1000)
    made.invalidate()

    def pages():
        made.put(obj(11), own=False)
        yield ListPage([obj(5)], "10")

    made.relist(pages())
    assert (values(made), made.went_back) == ({"a": 11}, False)


def test_an_object_that_cannot_be_parsed_keeps_its_last_record_and_stops_no_other(caplog):
    def broken(version, name):
        return {"metadata": obj(version, name=name)["metadata"]}

    made, _ = cache(broken(4, "listed"), obj(5))
    for event in (broken(11, "a"), broken(12, "a"), broken(13, "new"), obj(14, name="fine")):
        made.observe("MODIFIED", event)
    assert values(made) == {"a": 5, "fine": 14}
    assert {name for _, name in made.unreadable} == {"listed", "a", "new"}
    assert len(caplog.records) == 3

    made.observe("MODIFIED", obj(15))
    made.observe("DELETED", broken(16, "new"))
    assert made.unreadable == {("", "listed")}
    made.relist([ListPage([obj(15)], "20")])
    assert (values(made), made.unreadable) == ({"a": 15}, set())


def test_only_an_answer_counts_as_our_own_change():
    own = []
    made = Cache(threading.RLock(), lambda raw: raw["value"], lambda *change: own.append(change[-1]))
    made.relist([ListPage([obj(5)], "10")])
    made.observe("MODIFIED", obj(11))
    made.put(obj(12))
    made.forget(KEY, "first")
    assert own == [False, False, True, True]
