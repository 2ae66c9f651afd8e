"""Transcripts against faster-whisper with the same model: word error, speed, and the times of known sentences.

    python -m benchmarks.words FOLDER [--noise SOUND_OR_VIDEO]...

Piper's voices read the sentences of benchmarks/sentences.txt into FOLDER, once, with pauses of 0.3 to 6 s. `--noise`
adds recordings of the same over music or noise. Settings were chosen on the first half of the sentences (`--part
chosen`); the default is the second half.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import avfeat
from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.downloads import download_hub_file
from avfeat.backbones.weights import find_checkpoint
from avfeat.backbones.words.conversion import converted_folder
from avfeat.backbones.words.voice import no_onnx_telemetry
from avfeat.engines.devices import usable_cores
from avfeat.search.results import MATCH
from avfeat.search.words import WordsScorer
from avfeat.subtitles import join_words
from benchmarks.measuring import measure
from benchmarks.recordings import RATE, read_sound, write_recording

VOICES = ["en/en_US/ljspeech/medium/en_US-ljspeech-medium", "en/en_US/john/medium/en_US-john-medium"]
TOLERANCE_SECONDS, SIGNAL_TO_NOISE_DB = 0.3, 8
FASTER_WHISPER = """
import json, sys
from faster_whisper import WhisperModel
from benchmarks.recordings import read_sound
folder, cores, beams, *paths = sys.argv[1:]
model = WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=int(cores))
options = dict(beam_size=int(beams), vad_filter=True, word_timestamps=True)
print(json.dumps(["".join(part.text for part in model.transcribe(read_sound(path), **options)[0]) for path in paths]))
"""


def speak(sentences: list[str], voice_name: str, folder: Path) -> tuple[np.ndarray, list[list[float]]]:
    """The sentences with pauses between them, and when each starts and ends."""
    no_onnx_telemetry()
    from piper_tts import PiperVoice, SynthesisConfig
    from scipy.signal import resample_poly

    for suffix in (".onnx", ".onnx.json"):
        download_hub_file("rhasspy/piper-voices", voice_name + suffix, folder)
    voice, random = PiperVoice.load(folder / f"{voice_name}.onnx"), np.random.default_rng(len(voice_name))
    parts, times, steady = [], [], SynthesisConfig(noise_scale=0, noise_w_scale=0)  # the same every time
    for sentence in sentences:
        parts.append(np.zeros(round(random.choice([0.3, 0.5, 0.8, 1.2, 2.5, 6.0]) * RATE)))
        spoken = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(sentence, steady)])
        spoken = 0.5 * resample_poly(spoken, RATE, voice.config.sample_rate)
        audible = np.flatnonzero(np.abs(spoken) > 0.02)
        start = sum(map(len, parts))
        parts.append(spoken[audible[0] : audible[-1]])
        times.append([start / RATE, (start + len(parts[-1])) / RATE])
    return np.concatenate([*parts, np.zeros(RATE)]).astype(np.float32), times


def make_recordings(sentences: list[str], noises: list[Path], folder: Path) -> dict[Path, list[list[float]]]:
    recordings = {}
    for number, voice in enumerate(VOICES):
        clean = folder / f"voice{number}.mkv"
        if not clean.with_suffix(".json").exists():
            samples, times = speak(sentences, voice, folder.parent)
            folder.mkdir(exist_ok=True)
            write_recording(clean, samples)
            clean.with_suffix(".json").write_text(json.dumps(times))
        recordings[clean] = json.loads(clean.with_suffix(".json").read_text())
        for source in noises[number :: len(VOICES)]:
            speech = read_sound(clean)
            noise = np.resize(read_sound(source), len(speech))
            gain = speech[speech != 0].std() / noise.std() / 10 ** (SIGNAL_TO_NOISE_DB / 20)
            noisy = write_recording(folder / f"voice{number}-{source.stem}.mkv", speech + gain * noise)
            recordings[noisy] = recordings[clean]
    return recordings


def word_error(sentences: list[str], transcripts: list[str]) -> str:
    import jiwer
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    normalise = EnglishTextNormalizer({})
    return f"{jiwer.wer([normalise(' '.join(sentences))] * len(transcripts), list(map(normalise, transcripts))):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--noise", type=Path, action="append", default=[])
    parser.add_argument("--part", choices=["chosen", "reported"], default="reported")
    parser.add_argument("--beams", type=int, nargs="*", default=[1, 5], help="faster-whisper's; 5 is its default")
    arguments = parser.parse_args()
    lines = Path(__file__).with_name("sentences.txt").read_text().splitlines()
    sentences = lines[: len(lines) // 2] if arguments.part == "chosen" else lines[len(lines) // 2 :]
    recordings = make_recordings(sentences, arguments.noise, arguments.folder.absolute() / arguments.part)
    card = backbone_card("words")
    model = converted_folder(card, find_checkpoint(card).path)
    environment = os.environ | {"AVFEAT_CACHE_GB": "0", "ORT_DISABLE_TELEMETRY": "1"}

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "avfeat", "extract", *recordings, "-o", folder, "--features", "words"]
        ours, store = measure(command, environment), avfeat.open_store(folder)
        videos = {Path(video.source): video for video in map(store.read, store)}
    print(f"{len(videos)} recordings, {sum(video.seconds for video in videos.values()):.0f} s\n")
    print("| Tool | Word error | Seconds |\n|---|---|---|")
    transcripts = [join_words(video.tracks["words"]) for video in videos.values()]
    print(f"| avfeat | {word_error(sentences, transcripts)} | {ours.seconds:.1f} |")
    for beams in arguments.beams:
        theirs = measure([sys.executable, "-c", FASTER_WHISPER, model, usable_cores(), beams, *recordings], environment)
        error = word_error(sentences, json.loads(theirs.output.splitlines()[-1]))
        print(f"| faster-whisper, beam_size={beams} | {error} | {theirs.seconds:.1f} |")

    print(
        f"\n| Recording | Sentences found | Start and end within {TOLERANCE_SECONDS} s | Worst, s |\n|---|---|---|---|"
    )
    for path, times in recordings.items():
        errors = []
        for sentence, (start, end) in zip(sentences, times, strict=True):
            moments = WordsScorer(sentence).score(videos[path]).moments
            if moments and moments[0].score >= MATCH:
                errors.append(max(abs(moments[0].start - start), abs(moments[0].end - end)))
        within = sum(error <= TOLERANCE_SECONDS for error in errors)
        print(f"| {path.stem} | {len(errors)} of {len(sentences)} | {within} | {max(errors, default=0):.2f} |")


if __name__ == "__main__":
    main()
