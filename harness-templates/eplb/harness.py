"""Chooses which expert each slot of each GPU serves."""

import heapq
from typing import Any


# EVOLVE-BLOCK-START
def rebalance_experts(load: list[list[float]], replicas: int, groups: int, nodes: int, gpus: int) -> list[list[int]]:
    """Gives each spare slot to the expert with the busiest replicas, then fills the idlest GPU first."""
    plan = []
    for tokens in load:
        experts = range(len(tokens))
        counts = [1] * len(tokens)
        for _ in range(replicas - len(tokens)):
            counts[max(experts, key=lambda expert: tokens[expert] / counts[expert])] += 1

        shares = [(tokens[expert] / counts[expert], expert) for expert in experts for _ in range(counts[expert])]
        slots: list[list[int]] = [[] for _ in range(gpus)]
        unfilled = [(0.0, gpu) for gpu in range(gpus)]
        for share, expert in sorted(shares, reverse=True):
            busy, gpu = heapq.heappop(unfilled)
            slots[gpu].append(expert)
            if len(slots[gpu]) < replicas // gpus:
                heapq.heappush(unfilled, (busy + share, gpu))
        plan.append([expert for held in slots for expert in held])
    return plan


# EVOLVE-BLOCK-END


def solve(item: dict[str, Any]) -> list[list[int]]:
    return rebalance_experts(item["load"], item["replicas"], item["groups"], item["nodes"], item["gpus"])
