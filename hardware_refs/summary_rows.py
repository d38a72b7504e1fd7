"""The rows that people and spreadsheets add to a table to sum it up."""

import re

_ANYWHERE = re.compile(
    r"(sub)?total[eis]?|totaal|totalt|sum|summ[ae]|summary|averages?|avg|mean|median|overall|minimum|maximum"
    r"|(ins)?gesamt\w*|(zwischen|end)summe|(teil)?ergebnis|mittelwert|durchschnitt|somm[ae]|moyenne|suma|soma|promedio"
    r"|gemiddelde|razem|średnia|итого|всего|среднее|合計|総計|平均值?|合计|总计|합계|평균"
)
# These are also parts of processors' names, as in "M1 Max".
_ALONE = re.compile(r"(min|max|m[eé]dia|count|anzahl|all|std ?(dev)?|stdev|standard deviation)( (of )?(all )?[cg]pus)?")


def is_summary(label: str) -> bool:
    """Whether a row's label, such as `Total` or `Average of 2 CPUs`, says that it sums up other rows."""
    words = re.findall(r"[^\W\d_]+", label.lower())
    return any(map(_ANYWHERE.fullmatch, words)) or bool(_ALONE.fullmatch(label.lower().strip(" .:*")))
