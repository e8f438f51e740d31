"""A SYNTHETIC viewing log with KuaiRec's columns. Its scores say nothing about real viewers.

`python synthetic.py [SEED] > big_matrix.csv` writes it out.
"""

import random
import sys
import time
from collections.abc import Iterator

TOPICS = 20
START = 1_593_900_000


def log(seed: int = 0, users: int = 600, videos: int = 300, views: int = 30) -> Iterator[str]:
    """A user watches the sequel of the last video, or a video of a favourite topic. Low numbers are popular."""
    rng = random.Random(seed)
    sequels = rng.sample(range(videos), videos)
    yield "user_id,video_id,play_duration,video_duration,time,date,timestamp,watch_ratio\n"
    for user in range(users):
        favourites, video, now = rng.sample(range(TOPICS), 2), rng.randrange(videos), float(START)
        for _ in range(views):
            liked = rng.choice(favourites) + TOPICS * int(videos // TOPICS * rng.random() ** 2)
            video, now = sequels[video] if rng.random() < 0.3 else liked, now + rng.uniform(5, 3000)
            length, ratio = 5000 + 37 * video, rng.lognormvariate(-0.3, 0.6)
            when = time.strftime("%Y-%m-%d %H:%M:%S,%Y%m%d", time.gmtime(now))
            yield f"{user},{video},{int(length * ratio)},{length},{when},{now:.3f},{ratio}\n"


if __name__ == "__main__":
    sys.stdout.writelines(log(*map(int, sys.argv[1:])))
