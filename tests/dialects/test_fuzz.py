from itertools import islice

import pytest
from dialects import fuzz


@pytest.mark.parametrize("decoder", fuzz.DECODERS)
def test_decoder_mutated_input_raises_only_toolwire_errors(shared_directory, decoder):
    assert list(islice(fuzz.run_cases(shared_directory, decoder, seed=0), 300))[-1] == 300
