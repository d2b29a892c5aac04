"""Export draws as CODA or RDS files, from which R rebuilds the same mcmc.list."""

import gzip
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bridge.errors import InputError, Option
from bridge.io.atomic import create_atomic_directory, create_atomic_file
from bridge.posterior.draws import Draws


def write_coda(
    draws: Draws, directory: str | Path, overwrite: bool = False, *, inputs: Iterable[Path] = ()
) -> Path:
    """Write CODAindex.txt and CODAchain1.txt, ... to a new `directory`, for ``read.coda``."""
    length = draws.draw_count
    index = (
        f"{_quote_name(name)} {k * length + 1} {(k + 1) * length}\n"
        for k, name in enumerate(draws.names)
    )
    # Seventeen digits, because R does not parse every shortest representation exactly.
    template = "".join(f"{draws.start + k * draws.thin} %.17g\n" for k in range(length))
    with create_atomic_directory(directory, overwrite, inputs=inputs) as output:
        (output.staging / "CODAindex.txt").write_text("".join(index), encoding="utf-8")
        for chain in range(draws.chain_count):
            with (output.staging / f"CODAchain{chain + 1}.txt").open("w", encoding="utf-8") as file:
                for row in draws.values[:, chain]:
                    file.write((template % tuple(row.tolist())).replace("nan", "NaN"))
    return Path(directory)


def write_rds(
    draws: Draws, path: str | Path, overwrite: bool = False, *, inputs: Iterable[Path] = ()
) -> Path:
    """Write an mcmc.list for ``readRDS``, atomically."""
    from rdata.conversion import ConverterFromPythonToR
    from rdata.conversion.to_r import build_r_object
    from rdata.parser import RObject, RObjectType
    from rdata.unparser import unparse_fileobj

    if (target := Path(path).expanduser()).exists() and not overwrite:
        raise InputError(t"{path} exists already. Rename it, or pass {Option('overwrite', True)}.")
    converter = ConverterFromPythonToR()

    def build_s3_object(r_type: RObjectType, value: object, attributes: dict) -> RObject:
        r_attributes = converter.convert_to_r_attributes(attributes)
        return build_r_object(r_type, value=value, is_object=True, attributes=r_attributes)

    end = draws.start + (draws.draw_count - 1) * draws.thin
    attributes = {
        "dim": np.array([draws.draw_count, len(draws.names)], dtype=np.int32),
        "dimnames": [None, np.array(draws.names)],
        "mcpar": np.array([draws.start, end, draws.thin], dtype=np.float64),
        "class": "mcmc",
    }
    matrices = draws.values.swapaxes(0, 1)
    chains = [build_s3_object(RObjectType.REAL, matrix.ravel(), attributes) for matrix in matrices]
    data = converter.convert_to_r_data(None)
    data.object = build_s3_object(RObjectType.VEC, chains, {"class": "mcmc.list"})
    try:
        with (
            create_atomic_file(target, inputs=inputs) as temporary_path,
            # Draws hardly compress, so a higher level would only take longer.
            gzip.open(temporary_path, "wb", compresslevel=1) as file,
        ):
            unparse_fileobj(file, data)
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror}. Choose another path."
        raise InputError(message) from None
    return target


def _quote_name(name: str) -> str:
    """Quote `name` for R's read.table if it contains white space, a quotation mark or #."""
    if "\n" in name or "\r" in name:
        raise InputError(f"CODA cannot hold the line break in {name!r}. Export as RDS instead.")
    needs_quotes = any(character.isspace() or character in "\"'#" for character in name)
    return '"' + name.replace('"', '\\"') + '"' if needs_quotes else name
