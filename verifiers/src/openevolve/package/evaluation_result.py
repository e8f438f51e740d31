"""What an evaluator returns when it has artifacts as well as metrics."""


class EvaluationResult:
    def __init__(self, metrics: dict[str, object], artifacts: "dict[str, object] | None" = None) -> None:
        self.metrics = metrics
        self.artifacts = {} if artifacts is None else artifacts

    def __repr__(self) -> str:
        return f"EvaluationResult(metrics={self.metrics!r}, artifacts={self.artifacts!r})"

    @classmethod
    def from_dict(cls, metrics: dict[str, object]) -> "EvaluationResult":
        return cls(metrics)

    def to_dict(self) -> dict[str, object]:
        return self.metrics

    def has_artifacts(self) -> bool:
        return len(self.artifacts) > 0

    def get_artifact_keys(self) -> list[str]:
        return [*self.artifacts]

    def get_artifact_size(self, key: str) -> int:
        artifact = self.artifacts.get(key, b"")
        return len(artifact if isinstance(artifact, bytes) else str(artifact).encode())

    def get_total_artifact_size(self) -> int:
        return sum(map(self.get_artifact_size, self.artifacts))
