"""rewrite-dsl as a pass of Olive. `python olive_pass.py WORKFLOW.json` runs a workflow with it."""

import json
import logging
import sys
from pathlib import Path

from olive.model import ONNXModelHandler
from olive.model.utils import resolve_onnx_path
from olive.package_config import OlivePackageConfig
from olive.passes import Pass
from olive.passes.pass_config import PassConfigParam
from olive.workflows import run

import rewrite_dsl

log = logging.getLogger("olive.rewrite_dsl")


class RewriteRules(Pass):
    """Applies rules to an ONNX model, and fails unless the result computes the same."""

    @classmethod
    def _default_config(cls, accelerator_spec):
        def parameter(default, description):
            return PassConfigParam(
                type_=type(default), default_value=default, description=description
            )

        return {
            "rules": parameter(["default"], "Rule files, folders, packs and built-in sets."),
            "settings": parameter({}, "New values for the rules' settings."),
            "options": parameter({}, "Keywords of rewrite_dsl.optimize, such as target or opset."),
            "check": parameter(True, "Compare the result with the original."),
        }

    def _run_for_config(self, model, config, output_model_path):
        rules = rewrite_dsl.load_rules(*config.rules, settings=config.settings)
        result = rewrite_dsl.optimize(model.model_path, rules, **config.options)
        log.info("%d nodes became %d", result.report.before.total(), result.report.after.total())
        if config.check and not (comparison := result.check()).passed:
            raise RuntimeError(str(comparison))
        path = resolve_onnx_path(output_model_path, Path(model.model_path).name)
        result.save(path)
        # Olive copies external weights only if it is given their folder. Give no `onnx_file_name`:
        # if the working directory has a file of that name, the next pass would get that instead.
        return ONNXModelHandler(Path(path).parent if Path(f"{path}.data").exists() else path)


if __name__ == "__main__":
    # A package config replaces Olive's own, so start from that to keep its passes.
    package = json.loads(Path(OlivePackageConfig.get_default_config_path()).read_bytes())
    package["passes"]["RewriteRules"] = {"module_path": "olive_pass.RewriteRules"}
    output = run(sys.argv[1], package_config=package)
    sys.exit(0 if output.has_output_model() else 1)
