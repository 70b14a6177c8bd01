"""Small training runs and callbacks that the pipeline tests share, so that they share compiled shapes."""

import signal

from support import create_random_graph, get_devices

import torsor
from torsor.training.callbacks import Callback
from torsor.training.validation import Validator

GRAPH = create_random_graph()
OPTIONS = {"model": "ComplEx", "dim": 8, "epochs": 6, "check_every": 1, "batch_size": 64, "negatives": 8}


def train_model(graph=GRAPH, **options):
    get_devices(options.get("devices", 1))
    return torsor.train(graph, **OPTIONS | {"progress": False} | options)


def stub_validation(monkeypatch, mrrs):
    """Make successive validations return `mrrs`."""
    remaining = iter(mrrs)
    monkeypatch.setattr(Validator, "compute_selection_mrr", lambda *_: next(remaining))


class SignalAfterEpoch(Callback):
    def __init__(self, epoch, signal_number=signal.SIGINT):
        self.epoch, self.signal_number = epoch, signal_number

    def on_epoch_end(self, trainer, metrics):
        if metrics.epoch == self.epoch:
            signal.raise_signal(self.signal_number)


class Killed(BaseException):
    """Ends a run as a kill does: no `except Exception` handler sees it."""
