from tensorflow_oracle import assert_matches_tensorflow, noise


def test_softsign():
    assert assert_matches_tensorflow("Softsign", noise(3, 7)) == ["native"]
