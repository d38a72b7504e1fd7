"""What the heading of a column in a grid series says: whether it is an intensity, of which kind, and in which unit."""

import re
import unicodedata
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache


def vocabulary(pattern: str) -> re.Pattern[str]:
    """A pattern that finds whole words in the result of `words`."""
    return re.compile(rf"(?<!\S)(?:{pattern})(?!\S)")


_CARBON = vocabulary(r"co2|carbon[eo]?|ghg|thg|gwp|\w*(emis+i[oe]|emisj|kohlenstoff|koldioxid|uitstoot)\w*|utsl[ai]pp")
_INTENSITY = vocabulary(r"\w*intens(it|id|yw)\w*|emisyjnosc")
_RATE = vocabulary(r"rate|taux|tasa|\w*fa[ck]tor|facteur|fattore|fator|content|contenu|gehalt")
# Chinese and Japanese put no spaces between words.
_UNSPACED_INTENSITY = re.compile("排出係数|排出原単位|炭素強度|碳强度|排放因子|排放强度")
_WATTTIME = vocabulary("[ma]oer")
_PLAIN = vocabulary("values?|wert|valeur|valore?|waarde")

# Never an intensity, whatever else the heading says.
_OTHER_QUANTITY = vocabulary(
    r"\w*(price|preis|kosten|anteil)e?s?|costs?|tariff?|tax|prix|cout|precio|prezzo|preco|prijs|pris|cena|eur|euros?|usd"
    r"|gbp|chf|[dsn]kk|[sn][eo]k|cents?|ct|pence|money|perc|percent\w*|pct|share|ppm|[kmg]w|per (h|hr|hour)"
    r"|water|nox|so2|sox|ch4|n2o|pm\d*|(low|zero) carbon|carbon free|fuel (use|consumption)"
)
_ABOUT_A_VALUE = vocabulary("index|level|version|type|units?|source|method|origin|flag|error|rank|change|is estimated")
# An intensity only beside a word for carbon, as in "carbon intensity of generation".
_ACTIVITY = vocabulary(
    r"demand|load|consum\w*|consom\w*|\w*verbrauch|generation|produ[ck]\w*|\w*erzeugung|usage|energy|power"
    r"|renewables?|solar|wind|light|rain|traffic"
)

_MARGINAL = vocabulary(r"marginale?s?|moer|mef|grenz\w+")
_FORECAST = vocabulary(
    r"forecast\w*|fc(st)?|pred|predict\w*|projected|expected|day ahead"
    r"|\w*(prognos|vorhersage)\w*|previs\w*|prevue?|pronostico"
)
_ACTUAL = vocabulary("actuals?|measured|observed|reali[sz]ed?|reel(le)?|real|ist|gemessen")
_EXTREME = vocabulary("(?<!\\d )min|max|minimum|maximum|lower|upper|std|stdev")
_LIFECYCLE = vocabulary("lca|life ?cycle|acv|cycle de vie|lebenszyklus")
_DIRECT = vocabulary("dire[ck]te?")
_FILLER = vocabulary("average|avg|mean|grid|electricity|per|in(?= \\w*g)|of|for|eq")
_KINDS = (_MARGINAL, _FORECAST, _ACTUAL, _EXTREME, _LIFECYCLE, _DIRECT)

_GRAMS = {
    vocabulary(r"g|gr|gram(m?e?s?)"): 1.0,
    vocabulary(r"kgs?|kilogram(m?e?s?)"): 1e3,
    vocabulary("lbs?|pounds?"): 453.59237,
    # A ton may be a short one.
    vocabulary("t|tonne[sn]?|metric tons?"): 1e6,
}
_KWH = {vocabulary("wh"): 1e-3, vocabulary("kwh"): 1.0, vocabulary("mwh"): 1e3, vocabulary("gwh"): 1e6}
_OTHER_UNIT = vocabulary("(?<!metric )tons?|m[gt]|kt|[mgt]j|twh|m*btu|therms?|km|c per")
_LB_PER_MWH = 0.45359237

_SIZES = ("kilo", "mega", "giga")
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?i)\b([km]) wh\b|_([km])_wh", r" \1\2wh"),
        *((f"(?i){size[0]}wh|{size}[- ]?watt[- ]?(hour|stunde|heure)s?", f" {size[0]}wh ") for size in _SIZES),
        (r"(?i)co_?2(?:[-_ ]?(?:eq|e|aq)(?![a-z])|eq?(?=per))?", " co2 "),
        (r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " "),
        (r"(?i)\b(k?g|lbs?)(?=per\b)|(carbon|marginal|forecast|actual)(?=intensity|carbon)", r"\1\2 "),
        (r"/|(?i:\b(pro|par|por|je)\b)", " per "),
        ("%", " percent "),
        ("[$€£¥]", " money "),
    )
]


@lru_cache(maxsize=1024)
def words(heading: str) -> str:
    """A heading as lower-case words without accents: `CarbonIntensity_gCO₂/kWh` is `carbon intensity g co2 per kwh`."""
    text = "".join(c for c in unicodedata.normalize("NFKD", heading) if not unicodedata.combining(c))
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


class Claim(IntEnum):
    """How clearly a heading names a carbon intensity."""

    OTHER = 0  # a price, a share or an amount
    NONE = 1
    PLAIN = 2  # only "value"
    CLEAR = 3


@dataclass(frozen=True, slots=True)
class Meaning:
    """What a heading says of its values, given as its `words`."""

    text: str

    @property
    def claim(self) -> Claim:
        """How clearly it names a carbon intensity."""
        has, (grams, kwh) = self._has, self._unit
        carbon, intensity = has(_CARBON), has(_INTENSITY) or has(_UNSPACED_INTENSITY) or has(_WATTTIME)
        if has(_OTHER_QUANTITY):
            return Claim.OTHER
        if has(_ABOUT_A_VALUE):
            return Claim.NONE
        if (grams and kwh) or (carbon and (intensity or has(_RATE))):
            return Claim.CLEAR
        if has(_ACTIVITY):
            return Claim.OTHER
        if intensity or (carbon and kwh):
            return Claim.CLEAR
        if grams or kwh:
            return Claim.OTHER
        return Claim.PLAIN if has(_PLAIN) and not self.subject else Claim.NONE

    @property
    def has_unit(self) -> bool:
        """Whether it names a unit, or a part of one."""
        return any(self._unit) or self._has(_OTHER_UNIT) or self._has(_WATTTIME)

    @property
    def factor(self) -> float | None:
        """The g/kWh in one of its units, or None for a unit that is unknown or incomplete. No unit at all is g/kWh."""
        grams, kwh = self._unit
        if self._has(_OTHER_UNIT) or len(grams) > 1 or len(kwh) > 1:
            return None
        if grams and kwh:
            return grams[0] / kwh[0]
        if self._has(_WATTTIME):
            return _LB_PER_MWH
        return 1.0 if {*grams, *kwh} <= {1.0} else None

    @property
    def marginal(self) -> bool:
        """Whether it is the intensity of one more kWh, and not of the average one."""
        return self._has(_MARGINAL)

    @property
    def forecast(self) -> bool:
        """Whether it was predicted."""
        return self._has(_FORECAST)

    @property
    def basis(self) -> str | None:
        """What the values count, for an event."""
        scope = "lifecycle" if self._has(_LIFECYCLE) else "direct" if self._has(_DIRECT) else ""
        return ", ".join(filter(None, (scope, "marginal" * self.marginal, "forecast" * self.forecast))) or None

    @property
    def rank(self) -> tuple[int, ...]:
        """Lower is better. Life-cycle figures are the ones that compare with the countries' yearly figures."""
        has = self._has
        scope = has(_DIRECT) - has(_LIFECYCLE)
        return self.marginal, self.forecast, has(_EXTREME), -self.claim, scope, not has(_ACTUAL)

    @property
    def subject(self) -> list[str]:
        """The words that say nothing of the quantity, and so may name a zone."""
        text = self.text
        for pattern in (_FILLER, _CARBON, _INTENSITY, _RATE, _PLAIN, *_KINDS, *_GRAMS, *_KWH):
            text = pattern.sub("", text)
        return text.split()

    @property
    def _unit(self) -> tuple[list[float], list[float]]:
        grams, kwh = ([size for word, size in table.items() if self._has(word)] for table in (_GRAMS, _KWH))
        return grams, kwh

    def _has(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(self.text))
