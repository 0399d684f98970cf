import numpy as np
import pytest
from scipy.io import wavfile

from examples import transcribe


def tone(rate):
    return np.sin(2 * np.pi * 1000 * np.arange(rate // 2) / rate) / 2


@pytest.mark.parametrize(
    ("rate", "stored"),
    [
        (16_000, np.float32),
        (44_100, lambda x: np.int16(np.column_stack([x, x]) * 2**15)),
        (8_000, lambda x: np.uint8(np.rint(x * 128) + 128)),
    ],
)
def test_any_wav_file_becomes_one_channel_at_whispers_rate(tmp_path, rate, stored):
    wavfile.write(tmp_path / "a tone.wav", rate, stored(tone(rate)))
    samples = transcribe.read_wav(tmp_path / "a tone.wav")
    np.testing.assert_allclose(samples[100:-100], tone(16_000)[100:-100], atol=0.01)


def test_a_tone_lies_in_its_own_band():
    features = transcribe.log_mel(tone(16_000), 80)
    assert features.shape == (1, 80, 3000)
    assert features[0, :, 20].argmax() == 26  # 1 kHz is 15 mels, and each band starts 0.559 higher
    assert np.ptp(features) == pytest.approx(2)  # Whisper keeps 80 dB


def test_another_kind_of_file_is_named(tmp_path):
    (tmp_path / "speech.mp3").write_bytes(b"ID3" + bytes(100))
    with pytest.raises(OSError, match=r"speech\.mp3 is no WAV file"):
        transcribe.read_wav(tmp_path / "speech.mp3")
