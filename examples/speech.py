"""Train a small speech recogniser from a Kaldi data folder, with length buckets, under Lightning.

    python speech.py prepare /usr/share/pocketsphinx/test/data/tidigits data
    python speech.py train data last.ckpt --stop-after 30
    python speech.py train data last.ckpt

The last command resumes in the middle of an epoch, and ends with exactly the weights that an
uninterrupted run gives. `train` takes any folder with a `feats.scp` and a `text`. `prepare` needs
kaldi-native-io, and makes one from the 31 utterances in Debian's pocketsphinx-testdata: enough to
see the model learn them, and far too few for it to recognise others.
"""

import argparse
import itertools
from pathlib import Path

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import laymap
from laymap.formats import kaldi, sphinx
from laymap.integrations.torch import Loader

FRAMES_PER_BATCH = 1200  # With the padding.
STRIDE = 4
BLANK = 0
STEPS_PER_CHECKPOINT = 25


def prepare(corpus, folder):
    """Store Sphinx features as compressed Kaldi matrices, and their words as a `text` file."""
    from kaldi_native_io import CompressedMatrixWriter, CompressionMethod

    folder.mkdir(exist_ok=True)
    specifier = f"ark,scp:{folder.resolve()}/feats.ark,{folder}/feats.scp"
    with CompressedMatrixWriter(specifier) as features, open(folder / "text", "w") as text:
        for line in (corpus / "tidigits.lsn").read_text().splitlines():
            words, key = line.rstrip(") ").split("(")
            frames = sphinx.open_features(corpus / f"{key}.mfc").frames
            features.write(key, np.array(frames, np.float32), CompressionMethod.kSpeechFeature)
            print(key, words, file=text)


class Utterances:
    """Pairs of normalised frames and word numbers."""

    def __init__(self, folder):
        self.features = kaldi.open(folder / "feats.scp")
        lines = map(str.split, (folder / "text").read_text("utf-8").splitlines())
        self.words = {key: words for key, *words in filter(None, lines)}
        vocabulary = sorted(set().union(*self.words.values()))
        self.numbers = {word: number for number, word in enumerate(vocabulary, BLANK + 1)}

    def __len__(self):
        return len(self.features)

    def __getitem__(self, position):
        frames, words = self.features[position], self.words[self.features.keys[position]]
        normalised = (frames - frames.mean(axis=0)) / (frames.std(axis=0) + 1e-5)
        return normalised, np.array([self.numbers[word] for word in words], np.int64)

    def prefetch(self, positions):
        """The loader calls this for the batches that come next."""
        self.features.prefetch(positions)


def add_noise(sample, generator):
    """The loader seeds the generator for each draw, so a resumed run adds the same noise."""
    frames, words = sample
    return frames + 0.1 * generator.standard_normal(frames.shape, np.float32), words


class Recogniser(lightning.LightningModule):
    """Convolutions over time, trained with the CTC loss."""

    def __init__(self, coefficients, words):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv1d(coefficients, 64, 9, STRIDE, padding=4), nn.GELU()),
            *(nn.Conv1d(64, 64, 7, padding=3), nn.GELU()),
            nn.Conv1d(64, words + 1, 5, padding=2),
        )

    def forward(self, frames):
        """Log probabilities by time, utterance and word, and each utterance's length in them."""
        scores = self.layers(frames.padded().transpose(1, 2)).permute(2, 0, 1)
        return scores.log_softmax(2), (frames.lengths + STRIDE - 1) // STRIDE

    def training_step(self, batch):
        frames, words = batch
        scores, lengths = self(frames)
        return nn.functional.ctc_loss(scores, words.data, lengths, words.lengths, BLANK)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.003)

    @torch.no_grad()
    def count_correct(self, batch):
        frames, words = batch
        scores, lengths = self(frames)
        return sum(
            [word for word, _ in itertools.groupby(best[:length].tolist()) if word != BLANK]
            == spoken.tolist()
            for best, length, spoken in zip(scores.argmax(2).T, lengths, words, strict=True)
        )


class Stop(lightning.Callback):
    """Stands in for a job that is killed, and loses the steps since its last checkpoint."""

    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step:
            raise SystemExit


def train(folder, checkpoint, epochs, stop_after):
    utterances = Utterances(folder)
    # The lengths come from the index, so no features are read to plan the batches.
    sampler = laymap.BucketSampler(utterances.features.lengths, FRAMES_PER_BATCH)
    loader = Loader(utterances, sampler=sampler, random_transform=add_noise, ragged=True)
    torch.manual_seed(0)
    model = Recogniser(utterances.features[0].shape[1], len(utterances.numbers))
    saver = ModelCheckpoint(
        checkpoint.parent,
        checkpoint.stem,
        every_n_train_steps=STEPS_PER_CHECKPOINT,
        enable_version_counter=False,
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=[saver, Stop(stop_after)],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, loader, ckpt_path=checkpoint if checkpoint.exists() else None)
    trainer.save_checkpoint(checkpoint)
    correct = sum(map(model.count_correct, Loader(utterances, 8, shuffle=False, ragged=True)))
    print(f"training utterances with every word right: {correct} of {len(utterances)}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    preparing = commands.add_parser("prepare")
    preparing.add_argument("corpus", type=Path)
    preparing.add_argument("folder", type=Path)
    training = commands.add_parser("train")
    training.add_argument("folder", type=Path)
    training.add_argument("checkpoint", type=Path)
    training.add_argument("--epochs", type=int, default=60)
    training.add_argument("--stop-after", type=int, metavar="STEPS")
    arguments = parser.parse_args()
    if arguments.command == "prepare":
        prepare(arguments.corpus, arguments.folder)
    else:
        checkpoint = arguments.checkpoint.with_suffix(".ckpt")  # Lightning allows no other.
        train(arguments.folder, checkpoint, arguments.epochs, arguments.stop_after)


if __name__ == "__main__":
    main()
