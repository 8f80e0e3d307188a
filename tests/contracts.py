"""The import-linter contract that keeps each package out of its neighbours' files."""

from importlinter import Contract, ContractCheck, output


class PrivateFiles(Contract):
    def check(self, graph, verbose):
        faults = [
            f"{importer} imports {imported}"
            for importer in sorted(graph.modules)
            for imported in graph.find_modules_directly_imported_by(importer)
            if imported.count(".") > 1 and imported.split(".")[1:2] != importer.split(".")[1:2]
        ]
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check):
        for fault in check.metadata["faults"]:
            output.print_error(f"{fault}. Import from the package's __init__.")
