"""The api's side of the toy protocol."""

from evidence_ledger.api.render.blocks import Figure, Notice, Plot, Section, Table
from evidence_ledger.api.render.protocols import View


class ToyView(View):
    columns = listed = ("letters",)

    def answer(self, report):
        yield Notice("toy", "Length is no virtue.")
        yield Figure("Longest answer", f"{report['longest']} letters", plot=Plot(report["longest"]))

    def sections(self, report, findings):
        rows = [(each["case"], each["letters"]) for each in findings(status="valid", limit=10)]
        yield Section("Lengths by case", [Table(["case", "letters"], rows)])

    def headline(self, figures, planned):
        return f"up to {figures['longest']} letters"


VIEW = ToyView()
