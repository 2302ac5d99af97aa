"""The prices of tokens: the options that give them, and applying or keeping them."""

from typing import TYPE_CHECKING

import click

from evidence_ledger.records.usage import HIGHEST_PRICE, PRICES, Prices, cost, prices_in

from .options import option, option_group

if TYPE_CHECKING:
    from evidence_ledger.records.interface import Connection
    from evidence_ledger.records.views import ReportView

__all__ = ["PRICES", "Prices", "keep_prices", "price_options", "reprice"]


@option_group(
    "prices",
    option("--input-price X", "The price of a million input tokens, to show the cost."),
    option("--output-price X", "The price of a million output tokens, in the same currency."),
)
def price_options(input_price: float | None, output_price: float | None) -> Prices | None:
    if input_price is None and output_price is None:
        return None
    if prices := prices_in({"input": input_price, "output": output_price}):
        return prices
    raise click.UsageError(
        f"Give both --input-price and --output-price, each from 0 to {HIGHEST_PRICE:,} for a "
        "million tokens, as in --input-price 2.50 --output-price 10."
    )


def keep_prices(ledger: "Connection", run: str, prices: Prices | None) -> None:
    """Annotate a run with the prices, unless they are already its latest."""
    if prices is None:
        return
    annotations = ledger.run(run)["context"]["annotations"]
    if [each["content"] for each in annotations if each["kind"] == PRICES][-1:] != [prices]:
        ledger.annotate(run, PRICES, dict(prices))


def reprice(report: "ReportView", prices: Prices | None) -> None:
    """Put these prices and their cost into a view of a report. Its graders keep their own."""
    if prices and (usage := report["context"].get("usage")):
        usage["prices"], usage["cost"] = prices, cost(usage, prices)
