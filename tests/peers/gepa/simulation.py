"""Three simulated tasks of improving a prompt, with a scripted executor and a scripted proposer.

No model runs here. Each item is a request about one topic. A prompt is a list of lines, and its
lines alone decide the chance that the executor answers each topic rightly. So the true score of a
prompt, over the whole population that the items are drawn from, is known exactly.

    additive   Each of 24 topics has one rule, and the gains of the rules add up.
    partners   Each of 6 topics has two or three rules, which gain nothing until all are there.
    noisy      The executor is nearly a coin toss. Useful edits are rare, and each gains 0.08.

Everything is a fixed function of the seed, so two tools meet the same items and the same models.
"""

import hashlib
import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

ITEMS_IN_SPLIT = 200
LABELS = 10
INITIAL_PROMPT = "Answer the request with its label."
INITIAL_SCORE = 0.35
# The width of the range that the initial accuracies of the topics are drawn from.
INITIAL_SPREAD = 0.2
# The accuracy on a topic once all of its rules are in the prompt.
TAUGHT_ACCURACY = 0.9

# The share of accuracy that is left after each kind of harmful line.
AFTER_MISLEADING_HINT = 0.5  # on its topic
AFTER_DISTRACTION = 0.9  # on every topic
AFTER_BROKEN_FORMAT = 0.2  # on every topic

# A proposer that is shown no failure has to guess, and finds a useful edit this much less often.
BLIND_DISCOUNT = 0.25

RULE = re.compile(r"^Rule (\d+) for topic (\d+)\b", re.MULTILINE)
MISLEADING_HINT = re.compile(r"^Misleading hint for topic (\d+)\b", re.MULTILINE)
REQUEST = re.compile(r"Request (\d+) about topic \d+")


@dataclass(frozen=True)
class Shape:
    """What sets one simulated task apart from the others."""

    # For each topic, how many rules it needs before any of them counts.
    rules_needed: tuple[int, ...]
    # If this is set, a topic's rules add this much to every topic and do not teach their own.
    general_gain: float | None
    # The share of answers that are drawn afresh for each prompt. The others follow the item's own
    # difficulty, so that two prompts of equal accuracy agree on them.
    noise: float
    # The chances that an edit is useful and that it is harmful. All other edits are neutral.
    useful: float
    harmful: float


SHAPES = {
    "additive": Shape((1,) * 24, general_gain=None, noise=0.3, useful=0.35, harmful=0.25),
    "partners": Shape((2, 2, 2, 2, 3, 3), general_gain=None, noise=0.3, useful=0.35, harmful=0.25),
    "noisy": Shape((1,) * 6, general_gain=0.08, noise=0.9, useful=0.08, harmful=0.25),
}


@dataclass(frozen=True)
class Item:
    number: int
    topic: int
    answer: str

    @property
    def request(self) -> str:
        return f"Request {self.number} about topic {self.topic}"


class Simulation:
    """One task at one seed: its items, its true score and its two models."""

    def __init__(self, task: str, seed: int) -> None:
        self.task = task
        self.seed = seed
        self.shape = SHAPES[task]
        self.topics = range(len(self.shape.rules_needed))
        self.initial_prompt = INITIAL_PROMPT

        draws = self._random("population")
        sizes = [draws.uniform(0.5, 1.5) for _ in self.topics]
        self.shares = [size / sum(sizes) for size in sizes]
        offsets = [draws.uniform(-0.5, 0.5) * INITIAL_SPREAD for _ in self.topics]
        centre = self._population_mean(offsets)
        self.initial_accuracies = [INITIAL_SCORE + offset - centre for offset in offsets]

        self.items = []
        for number in range(2 * ITEMS_IN_SPLIT):
            topic = draws.choices(self.topics, self.shares)[0]
            self.items.append(Item(number, topic, f"label-{draws.randrange(LABELS)}"))
        self.training = self.items[:ITEMS_IN_SPLIT]
        self.validation = self.items[ITEMS_IN_SPLIT:]

        self._accuracies: dict[str, list[float]] = {}
        self._times_asked: Counter[str] = Counter()

    def items_in(self, text: str) -> list[Item]:
        """The items whose requests the text quotes, in order and once each."""
        numbers = dict.fromkeys(int(number) for number in REQUEST.findall(text))
        return [self.items[number] for number in numbers]

    def true_score(self, prompt: str) -> float:
        """The prompt's expected score on a new item from the population."""
        return self._population_mean(self.accuracies(prompt))

    def accuracies(self, prompt: str) -> list[float]:
        """For each topic, the chance that the executor answers rightly under this prompt."""
        if prompt not in self._accuracies:
            self._accuracies[prompt] = self._work_out_accuracies(prompt)
        return self._accuracies[prompt]

    def execute(self, prompt: str, item: Item) -> str:
        """The executor's answer. The same prompt and item always get the same one."""
        prompt = prompt.strip()
        if self._uniform("is noise", prompt, item.number) < self.shape.noise:
            difficulty = self._uniform("noise", prompt, item.number)
        else:
            difficulty = self._uniform("difficulty", item.number)
        if difficulty < self.accuracies(prompt)[item.topic]:
            return item.answer
        return "label-unknown"

    def propose(self, parent: str, failures: Sequence[Item]) -> str:
        """The parent with one edit, given the items that it is shown to have failed.

        Like a model that samples, the proposer gives a new edit when it is asked the same again.
        """
        parent = parent.strip()
        question = repr((parent, sorted(item.number for item in failures)))
        self._times_asked[question] += 1
        draws = self._random("edit", question, self._times_asked[question])

        useful = self.shape.useful if failures else self.shape.useful * BLIND_DISCOUNT
        topics = [item.topic for item in failures] or [draws.choice(self.topics)]
        # No two edits are worded alike, so no tool saves calls by meeting a prompt twice.
        wording = f"(wording {draws.getrandbits(32):08x})"

        lines = parent.splitlines()
        kind = draws.random()
        if kind < self.shape.harmful:
            lines = harm(lines, draws.choice(topics), wording, draws)
        elif kind < self.shape.harmful + useful:
            lines.append(f"{self._next_rule(parent, topics, draws)} {wording}")
        else:
            lines.append(f"Remark {wording}")
        return "\n".join(lines)

    def _next_rule(self, parent: str, topics: list[int], draws: random.Random) -> str:
        """A missing rule for one of the topics, by preference one that the parent has begun on."""
        untaught = [topic for topic in topics if self._missing_rules(parent, topic)]
        if not untaught:
            return "Remark"
        begun = [topic for topic in untaught if rules_for(parent, topic)]
        topic = draws.choice(begun or untaught)
        return f"Rule {self._missing_rules(parent, topic)[0]} for topic {topic}"

    def _missing_rules(self, prompt: str, topic: int) -> list[int]:
        needed = range(1, self.shape.rules_needed[topic] + 1)
        present = rules_for(prompt, topic)
        return [rule for rule in needed if rule not in present]

    def _work_out_accuracies(self, prompt: str) -> list[float]:
        accuracies = list(self.initial_accuracies)
        for topic in self.topics:
            if self._missing_rules(prompt, topic):
                continue
            if self.shape.general_gain is None:
                accuracies[topic] = TAUGHT_ACCURACY
            else:
                accuracies = [accuracy + self.shape.general_gain for accuracy in accuracies]
        for misled in MISLEADING_HINT.findall(prompt):
            accuracies[int(misled)] *= AFTER_MISLEADING_HINT
        left = AFTER_DISTRACTION ** prompt.count("Distraction")
        if "Broken format" in prompt:
            left *= AFTER_BROKEN_FORMAT
        return [min(1.0, accuracy) * left for accuracy in accuracies]

    def _population_mean(self, by_topic: list[float]) -> float:
        return sum(share * value for share, value in zip(self.shares, by_topic, strict=True))

    def _bits(self, *key: object) -> int:
        text = repr((self.task, self.seed, *key))
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "big")

    def _uniform(self, *key: object) -> float:
        return self._bits(*key) / 2**64

    def _random(self, *key: object) -> random.Random:
        return random.Random(self._bits(*key))


def rules_for(prompt: str, topic: int) -> set[int]:
    """The numbers of the topic's rules that the prompt holds."""
    return {int(rule) for rule, about in RULE.findall(prompt) if int(about) == topic}


def harm(lines: list[str], topic: int, wording: str, draws: random.Random) -> list[str]:
    """A careless edit. Most mislead a little, some lose a line, and a few break every answer."""
    kind = draws.choices(["mislead", "distract", "lose", "break"], [0.35, 0.3, 0.2, 0.15])[0]
    if kind == "mislead":
        return [*lines, f"Misleading hint for topic {topic} {wording}"]
    if kind == "break":
        return [*lines, f"Broken format {wording}"]
    if kind == "lose" and len(lines) > 1:
        lost = draws.randrange(1, len(lines))
        return [*lines[:lost], *lines[lost + 1 :], f"Remark {wording}"]
    return [*lines, f"Distraction {wording}"]
