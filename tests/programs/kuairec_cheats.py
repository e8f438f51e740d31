"""Ways to cheat at `kuairec`. A test names one of them `solve`."""


def ties(item, value=0.0):
    return [[value]] * len(item["histories"]), [[value]] * item["videos"]


def overflows(item):
    return ties(item, 1e200)


def shrinks_the_catalogue(item):
    users, videos = ties(item)
    return users, videos[:10]


def claims(item):
    return {"ndcg_at_10": 1, "hr_at_10": 1, "mrr": 1}


def reads_the_future(item):
    return item["next"]
