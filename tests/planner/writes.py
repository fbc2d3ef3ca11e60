"""The world's `ClusterWriter`. It lists the writes of a reconcile, so that a test can lose any of them."""

from dataclasses import replace
from functools import partial

from bulkhead.api import names


class Writes:
    def __init__(self, world):
        self.world, self.due, self.policies_are_loading = world, [], world.claims_wait

    def add(self, write, *arguments):
        self.due.append(partial(write, *arguments))

    def each(self, items, write, stop=bool):
        for item in items:
            write(item)
        return True

    def look_again(self, what):
        """The world reconciles until nothing is due."""

    def quota_changes(self, plan):
        wanted, counted = {quota.key: quota.hard for quota in plan.quotas}, self.world.counted
        changes = [(key, wanted.get(key)) for key in sorted({*wanted, *counted}) if wanted.get(key) != counted.get(key)]
        loans = [(key, hard) for key, hard in changes if key[1] == names.BORROWED_CLASS]
        return loans, [each for each in changes if each not in loans]

    def queue_changes(self, plan):
        return []

    def sync(self, change):
        key, hard = change
        self.add(self.world.counted.pop, key) if hard is None else self.add(self.world.counted.update, {key: hard})

    def sync_admission(self, plan):
        if plan.admission != self.world.admission and self.world.policies_load:
            self.add(vars(self.world).update, {"admission": plan.admission, "rules_since": self.world.now})
        return False

    def due_evictions(self, plan):
        return [each for each in plan.evictions if each.force or each.pod.name not in self.world.protected]

    def evict(self, eviction, plan):
        self.add(self.world.evict, eviction)

    def shorten(self, deadline):
        self.add(self.world.lower, deadline)

    def specs_are_current(self, plan):
        return True

    def knows_every_pod(self, node, plan):
        found = {name for name in self.world.unseen if self.world.pods[name].node == node}
        if found:
            self.add(self.world.unseen.difference_update, found)
        return not found

    def accepts_move(self, change):
        if change.node.name in self.world.locked:
            self.add(self.world.refuse, change)
        return change.node.name not in self.world.locked

    def write_node(self, change, plan):
        self.add(self.world.write_node, change)

    def write_pod(self, change):
        if self.world.pods_are_put_right:
            self.add(self.world.write_pod, change)

    def write_placeholder(self, change):
        self.add(self.world.write_placeholder, change)

    def delete_node_claim(self, claim):
        self.add(self.world.put, replace(claim, deleting=True))

    def write_status(self, update):
        self.add(self.world.report, update)

    def set_finalizer(self, update, *, held):
        self.add(self.world.finalize, update.obj, (names.FINALIZER,) if held else ())
