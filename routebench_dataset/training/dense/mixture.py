"""Which episodes each step trains on. They depend on its number alone, so resuming needs no state."""

import numpy as np

from routebench_dataset.episodes import Episodes, Settings, Stream, settings_for
from routebench_dataset.episodes.configs import cycle
from routebench_dataset.files import validate
from routebench_dataset.training.dense.settings import DenseSettings


class Mixture:
    def __init__(self, settings: DenseSettings, seed: int) -> None:
        self.settings, self.seed = settings, seed
        own = settings_for(settings.configs[0], settings.generator)
        self.shots = settings.shots or (own.shots,)
        self._streams: dict[tuple[str, int, str | None], Stream] = {}
        self._regimes = {
            config: [
                group.rows[0][0] for group in cycle(config, "train", self._stream(config, shots).settings)
            ]
            for shots in self.shots  # making every stream now checks its settings
            for config in settings.configs
        }
        # Each regime of each config, sorted by solver family for the curriculum.
        self._turns = sorted(
            (own.solvers.index(regime.route), regime.name, config)
            for config, regimes in self._regimes.items()
            for regime in {regime.name: regime for regime in regimes}.values()
        )

    def episodes(self, step: int) -> Episodes:
        turn, place = divmod(step, len(self.shots))
        shots, size = self.shots[place], self.settings.batch_size
        if self.settings.ablation in ("no_mixed_batches", "family_curriculum"):
            return self._unmixed(step, turn, shots)
        # The regimes of all the configs take turns, and the batch is the next `size` turns.
        owners = np.repeat(list(self._regimes), [len(regimes) for regimes in self._regimes.values()])
        rounds, ahead = divmod(turn * size, len(owners))
        parts = []
        for config, regimes in self._regimes.items():
            start = rounds * len(regimes) + int(np.sum(owners[:ahead] == config))
            if rows := int(np.sum(np.resize(np.roll(owners, -ahead), size) == config)):
                parts.append(self._stream(config, shots).take(start, rows))
        return Episodes.join(parts)

    def _unmixed(self, step: int, turn: int, shots: int) -> Episodes:
        """One regime a batch, or one family at a time. Over the run, each regime has its usual share."""
        if self.settings.ablation == "no_mixed_batches":
            chosen = [self._turns[turn % len(self._turns)]]
        else:
            family = self._turns[step * len(self._turns) // self.settings.steps][0]
            chosen = [entry for entry in self._turns if entry[0] == family]
        # Streams narrowed to one regime share their random numbers, so no two may use the same rows.
        size = self.settings.batch_size
        shares = np.array_split(np.arange(turn * size, (turn + 1) * size), len(chosen))
        return Episodes.join(
            [
                self._stream(config, shots, regime).take(rows[0], len(rows))
                for (_, regime, config), rows in zip(chosen, shares, strict=True)
                if len(rows)
            ]
        )

    def _stream(self, config: str, shots: int, regime: str | None = None) -> Stream:
        key = config, shots, regime
        if key not in self._streams:
            values = settings_for(config, self.settings.generator).model_dump() | {"shots": shots}
            self._streams[key] = Stream(
                config,
                self.seed,
                validate(Settings, values, f"Settings of {config} at {shots} shots"),
                templates=self.settings.templates,
                regimes=None if regime is None else [regime],
                queries=self.settings.queries,
            )
        return self._streams[key]
