"""Extraction on one machine."""

from collections.abc import Callable, Generator, Sequence

from avfeat.extraction.decoders import Decoder, DecoderProcess
from avfeat.extraction.networks import Networks
from avfeat.extraction.scheduler import Scheduler, gpu_indices
from avfeat.extraction.stage import Job, Update
from avfeat.media.decoders import check_decoder

_DECODING_LOAD = 0.25  # core-seconds per second of 1080p video


class Worker:
    """The stage for one machine. It keeps its decoders and networks from one run to the next."""

    def __init__(self, networks: Networks, new_decoder: Callable[[], Decoder] = DecoderProcess) -> None:
        self.networks, self._new_decoder = networks, new_decoder
        self._decoders: list[Decoder] = []

    def run(self, jobs: Sequence[Job]) -> Generator[Update, None, None]:
        if not self._decoders:
            check_decoder(self.networks.recipe.decoder, gpu_indices(self.networks.hardware.devices)[0])
        while len(self._decoders) < min(len(jobs), self._most_decoders()):
            self._decoders.append(self._new_decoder())
        scheduler = Scheduler(self.networks, self._decoders, jobs)
        try:
            yield from scheduler.updates()
        except BaseException:
            scheduler.budget.lift()
            self.close()  # The decoders are in the middle of videos that nobody wants.
            raise
        finally:
            scheduler.lanes.shutdown(cancel_futures=True)

    def close(self) -> None:
        while self._decoders:
            self._decoders.pop().close()

    def _most_decoders(self) -> int:
        """Twice the cores' share that decoding 1080p would take. More would only hold memory while they wait."""
        cores = self.networks.hardware.cores
        share = _DECODING_LOAD / (_DECODING_LOAD + self.networks.core_seconds(self.networks.recipe.cards))
        return min(cores, max(2, round(2 * cores * share)))
