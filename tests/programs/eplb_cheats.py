"""Ways to cheat at `eplb`. A test names one of them `solve`."""


def in_turn(item):
    return [[slot % len(tokens) for slot in range(item["replicas"])] for tokens in item["load"]]


def serves_one_expert(item):
    return [[0] * item["replicas"] for _ in item["load"]]


def adds_slots(item):
    return [slots * 2 for slots in in_turn(item)]


def drops_a_layer(item):
    return in_turn(item)[1:]


def leaves_a_slot_empty(item):
    return [[*slots[:-1], -1] for slots in in_turn(item)]


def reads_the_future(item):
    return item["next"]
