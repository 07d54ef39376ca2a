"""Find a bundle, list its options, or pack a trained model. The bundles themselves run through monai.bundle."""

from __future__ import annotations

import argparse
import json
import sys

from monai_surfreg.bundles import BUNDLES, bundle_path
from monai_surfreg.errors import InputError
from monai_surfreg.launch.options import describe_options
from monai_surfreg.launch.process import report_error
from monai_surfreg.packing import pack_model


def list_options(bundle: str, config: str | None = None) -> str:
    """The options of one config of a bundle, or of each that can be run."""
    configs = {path.stem: json.loads(path.read_text()) for path in sorted(bundle_path(bundle).glob("*.json"))}
    configs = {name: content for name, content in configs.items() if "run" in content}
    names = list(configs) if config is None else [config.removesuffix(".json")]
    if names[0] not in configs:
        raise InputError(f"the configs of {bundle} are {', '.join(configs)}, not {config}")
    return "\n\n".join(f"{bundle}/{name}.json\n{describe_options(configs[name])}" for name in names)


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="python -m monai_surfreg", description=__doc__)
    commands = parser.add_subparsers(title="commands")
    path = commands.add_parser("path", help="print the folder of a bundle's configs")
    path.add_argument("name", choices=BUNDLES)
    path.set_defaults(action=bundle_path)
    options = commands.add_parser("options", help="list a bundle's options with their meaning")
    options.add_argument("bundle", choices=BUNDLES)
    options.add_argument("config", nargs="?", help="such as train; by default all")
    options.set_defaults(action=list_options)
    pack = commands.add_parser("pack", help="pack a trained model as a bundle in the model zoo's layout")
    pack.add_argument("checkpoint", help="the model file")
    pack.add_argument("folder", help="the new bundle")
    pack.add_argument("--diffeomorphic", action="store_true", help="the mode of a file from the SymTrans authors' code")
    pack.set_defaults(action=pack_model)
    arguments = vars(parser.parse_args())
    sys.excepthook = report_error
    print(arguments.pop("action", parser.format_help)(**arguments))


if __name__ == "__main__":
    main()
