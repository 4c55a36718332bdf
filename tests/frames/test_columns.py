"""Row selection and column conversion for every supported table type and dtype."""

from datetime import date, time
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clinpred as cp
from tests.cases import fit_model, mask_values, simulate_patients

DATA = simulate_patients()
FORMULA = "y ~ age + x + g + flag"
ROW = {"age": 50, "x": 3.5, "g": "b", "flag": True}


@pytest.fixture(scope="module")
def model():
    return fit_model(FORMULA, DATA)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([0, 0, 1, 2]),
        pd.Index(["d", "c", None, "c"]),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 1), ("b", 2), ("a", 0)]),
        pd.to_datetime(["2020", "2020", "2019", "2021"]),
    ],
)
def test_rows_are_kept_by_position(model, index):
    new = mask_values(DATA[:4], x=[1]).set_axis(index)
    expected = model.predict(DATA[:4]).mask(np.arange(4) == 1)
    for actual in (model.predict(new), model.predict_ci(new).estimate):
        assert actual.index.equals(index)
        assert_array_equal(actual, expected)
    with pytest.raises(cp.DataError, match="'x' is inf in rows"):
        model.predict(new.assign(x=np.inf))


def test_duplicate_index_does_not_change_the_fit():
    data = mask_values(DATA, x=[1, 5]).set_axis(np.arange(len(DATA)) // 2)
    with pytest.warns(cp.ClinpredWarning):
        assert_allclose(
            fit_model(FORMULA, data).params, fit_model(FORMULA, DATA.drop([1, 5])).params
        )


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(age > 65)", "age"),
        ('I(g == "a")', "g"),
        ('I(g != "a")', "g"),
        ('I(g %in% c("a", "b"))', "g"),
        ("I(age > 65 | x > 4)", "x"),
        ("ifelse(age > 65, x, 0)", "age"),
        ("pmin(x, 5)", "x"),
        ("I(x**0 * age)", "x"),
        ("C(k)", "k"),
        ("center(x)", "x"),
        ("standardize(x)", "x"),
        ("bs(x, df=4)", "x"),
        ("cr(x, df=3)", "x"),
        ("rcs(x, 4)", "x"),
        ("poly(x, 2)", "x"),
    ],
)
def test_missing_value_excludes_only_its_row(term, column):
    data = mask_values(DATA, **{column: [3]})
    with pytest.warns(cp.ClinpredWarning, match=rf"239 of 240 rows.*\({column}: 1\)"):
        actual = fit_model(f"y ~ {term}", data)
    assert np.flatnonzero(actual.predict().isna()).tolist() == [3]
    assert_allclose(actual.params, fit_model(f"y ~ {term}", DATA.drop(3)).params)


def test_incomplete_rows_are_counted_with_one_warning():
    data = mask_values(DATA, y=[0], x=[0, 1, 2], g=[3], value=range(100))
    sentence = "236 of 240 rows were used; 4 were excluded for missing values (y: 1, x: 3, g: 1)."
    with pytest.warns(cp.ClinpredWarning) as fitting:
        actual = fit_model(FORMULA, data)
    with pytest.warns(cp.ClinpredWarning) as validating:
        check = actual.validate(data)
    for caught, result in ((fitting, actual.summary()), (validating, check)):
        assert [str(warning.message) for warning in caught] == [sentence]
        assert sentence in " ".join(result.notes)


@pytest.mark.filterwarnings("ignore::clinpred.ClinpredWarning")
@pytest.mark.parametrize("missing_column", ["y", "age", "w"])
def test_a_level_found_only_in_an_excluded_row_does_not_stop_apparent_validation(missing_column):
    data = mask_values(DATA.assign(g=["odd", *DATA.g[1:]], w=1), **{missing_column: [0]})
    actual = fit_model(FORMULA, data, weights="w", weight_type="frequency").validate()
    assert actual.n == 239 and "apparent" in actual.title.lower()
    assert_allclose(
        actual.to_frame(), fit_model(FORMULA, DATA[1:]).validate().to_frame(), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("term", "value", "message"),
    [
        ("log(x)", 0, r"log\(x\) is not a finite number in row 107, where x is 0"),
        ("np.log(x)", -1, r"np.log\(x\) is not a finite number in row 107, where x is -1"),
        ("sqrt(x)", -1, r"sqrt\(x\) is not a finite number in row 107"),
        ("I(1 / x)", 0, r"I\(1 / x\) is not a finite number in row 107"),
        ("I(log(x) > 1)", -1, "not a finite number in row 107"),
        ("rcs(log(x), 3)", 0, "not a finite number in row 107"),
        ("age + offset(log(x))", 0, r"offset\(log\(x\)\) is not a finite number in row 107"),
        ("x", np.inf, "'x' is inf in row 107"),
        ("I(x > 3)", -np.inf, "'x' is -inf in row 107"),
        ("x", 1.797e308, r"'x' is 1.797e\+308 in row 107"),
    ],
)
def test_undefined_values_name_the_term_and_the_row(term, value, message):
    data = DATA.assign(x=DATA.x.mask(DATA.index == 7, value)).set_axis(DATA.index + 100)
    with pytest.raises(cp.DataError, match=message):
        fit_model(f"y ~ {term}", data)
    with pytest.raises(cp.DataError, match=message):
        fit_model(f"y ~ {term}", DATA).predict(data)


def convert_to_decimals(values):
    return [None if np.isnan(v) else Decimal(str(v)) for v in values]


def convert_from_arrow(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


FORMS = {
    "nullable": lambda d: d.convert_dtypes().astype({"flag": "boolean"}),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda d: d.astype(object),
    "object with None": lambda d: d.astype(object).where(d.notna(), None),
    "object with NA": lambda d: d.astype(object).where(d.notna(), pd.NA),
    "small": lambda d: d.astype({"age": "Int8", "y": "uint8", "g": "string[python]"}),
    "float32": lambda d: d.astype({"age": "float32", "x": "Float32", "y": "float16"}),
    "sparse": lambda d: d.astype({"age": "Sparse[float]", "y": "Sparse[int]"}),
    "category": lambda d: d.astype({"g": "category", "flag": "category", "y": "category"}),
    "decimal": lambda d: d.assign(x=convert_to_decimals(d.x)),
    "arrow decimal": lambda d: d.assign(x=convert_from_arrow(pa.array(convert_to_decimals(d.x)))),
    "arrow dictionary": lambda d: d.assign(g=convert_from_arrow(pa.array(d.g).dictionary_encode())),
    "arrow table": lambda d: pa.table(d),
    "polars": lambda d: pl.from_pandas(d),
    "polars enum": lambda d: pl.from_pandas(d).cast({"g": pl.Enum(["a", "b", "c"])}),
    "polars decimal": lambda d: pl.from_pandas(d).cast({"age": pl.Decimal(9, 2)}),
    "dict of lists": lambda d: d.to_dict("list"),
    "records": lambda d: d.to_dict("records"),
    "blank text": lambda d: d.assign(g=d.g.fillna("")),
    "spaces": lambda d: d.assign(g=d.g.fillna("  ").astype("category")),
}


@pytest.mark.filterwarnings("ignore::clinpred.ClinpredWarning")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_model(form):
    data = mask_values(DATA, age=[0], x=[1], g=[2], flag=[3])
    plain, other = fit_model(FORMULA, data), fit_model(FORMULA, FORMS[form](data))
    pd.testing.assert_series_equal(other.params, plain.params)
    assert_array_equal(plain.predict(FORMS[form](data)), plain.predict())
    assert_array_equal(other.predict(data), plain.predict())


@pytest.mark.parametrize(
    "patient",
    [
        ROW,
        [ROW],
        MappingProxyType(ROW),
        pd.Series(ROW),
        pd.Series(ROW, name=("ward", 3)),
        pl.DataFrame([ROW]),
        ROW | {"age": [50]},
        ROW | {"age": "50", "x": Decimal("3.5"), "flag": 1, "g": np.str_("b"), "notes": None},
    ],
)
def test_one_patient_in_any_form(model, patient):
    assert model.predict(patient).tolist() == model.predict(pd.DataFrame([ROW])).tolist()


@pytest.mark.parametrize("missing_value", [None, np.nan, pd.NA, ""])
@pytest.mark.parametrize("column", ROW)
def test_one_patient_with_a_missing_value_has_no_risk(model, column, missing_value):
    assert model.predict_ci(ROW | {column: missing_value}).iloc[0, :4].isna().all()


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_a_single_precision_value_at_a_cut_off_is_not_above_it(dtype):
    terms = {"Intercept": 0, "I(x > 1.2)": 1}
    rule = cp.ClinicalModel.from_coefficients("y ~ I(x > 1.2)", terms, family="gaussian")
    assert rule.predict({"x": pd.Series([0, 1.2, 1.200001], dtype=dtype)}).tolist() == [0, 0, 1]


def test_no_rows(model):
    assert model.predict(DATA[:0]).empty
    assert model.predict_ci(pd.DataFrame(columns=DATA.columns)).shape == (0, 5)
    for call in (model.validate, lambda data: fit_model(FORMULA, data)):
        with pytest.raises(cp.DataError, match="no rows"):
            call(DATA[:0])
        with pytest.raises(cp.DataError, match=r"0 of 240 rows.*x: 240"):
            call(DATA.assign(x=None))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("cohort.csv", "read_table"),
        (DATA.to_numpy(), "not ndarray"),
        (pl.from_pandas(DATA).lazy(), "not LazyFrame"),
        ({"y": [0, 1], "age": [1]}, "do not form a table"),
        ({"y": [0, 1], "age": {1, 2}}, "do not form a table"),
        (pd.concat([DATA, DATA.age], axis=1), "2 columns named 'age'"),
        (pd.concat({"a": DATA}, axis=1), "names of several levels"),
        (DATA.set_index("age"), "reset_index"),
    ],
)
def test_non_table_is_rejected(data, message):
    with pytest.raises(cp.DataError, match=message):
        fit_model(FORMULA, data)


DAYS = pd.Series(pd.date_range("2020-01-01", periods=40).repeat(6))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([".", *map(str, DATA.x[1:])], r"numbers stored as text, because of '\.'"),
        ([".", *DATA.x[1:]], r"numbers stored as text, because of '\.'"),
        (["<5", *map(str, DATA.age[1:])], "because of '<5'"),
        (DATA.k.astype(str), r"numbers stored as text, such as '2', '3', '4'.*C\(v\)"),
        ([f"{v},5" for v in DATA.k], "numbers stored as text, because of '2,5'"),
        ([f"{v} kg" for v in DATA.age], "numbers stored as text, because of '40 kg'"),
        ([f"{v}%" for v in DATA.age], "numbers stored as text, because of '40%'"),
        (DAYS, "dates or times, such as 2020-01-01"),
        (DAYS.dt.tz_localize("UTC"), "dates or times"),
        (DAYS.dt.date, "dates or times"),
        (convert_from_arrow(pa.array([date(2020, 1, 1)] * 240)), "dates or times"),
        (convert_from_arrow(pa.array([time(12)] * 240)), "dates or times"),
        (DAYS.dt.strftime("%d/%m/%Y"), "dates, such as '01/01/2020'"),
        (DAYS.dt.strftime("%d%b%Y"), "dates, such as '01Feb2020'"),
        (DAYS.dt.strftime("%Y-%m-%d %H:%M"), "dates, such as"),
        ([f"P{i:03}" for i in range(240)], "240 different values in 240 rows, such as 'P000'"),
        (["Male", "male ", "Female"] * 80, "'Male' and 'male ', which differ only in case"),
        (pd.Categorical(["a b", "a\xa0b", "c"] * 80), "differ only in case, spaces"),
        (["caf\xe9", "cafe\u0301", "tea"] * 80, "differ only in"),
        (["a", *[[1, 2]] * 239], r"values such as \[1, 2\]"),
    ],
)
def test_invalid_predictor_columns_are_rejected(values, message):
    with pytest.raises(cp.DataError, match=message):
        fit_model("y ~ v", DATA.assign(v=values))


@pytest.mark.parametrize("levels", [("1a", "1b", "2a"), ("<50", "50-69", "70+"), ("é", "[", "a:b")])
def test_labels_that_only_resemble_numbers_are_levels(levels):
    data = DATA.assign(g=DATA.g.map(dict(zip("abc", levels, strict=True))))
    assert_allclose(fit_model("y ~ g", data).predict(), DATA.groupby("g").y.transform("mean"))


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(g=pd.Categorical(d.g, ["c", "b", "a"]), k=d.k.astype(float)),
        lambda d: d.assign(g=pd.Categorical(d.g, ["z", "c", "a", "b"]), k=d.k.astype(str)),
        lambda d: d.assign(k=pd.Categorical(d.k * 1.0, [4.0, 2.0, 3.0])),
        lambda d: d[(d.g == "c") & (d.k == 3)].astype({"g": "category", "k": "category"}),
    ],
)
@pytest.mark.parametrize(("term", "dtype"), [("C(k)", int), ("k", "category"), ("C(k)", str)])
def test_levels_are_matched_by_value(change, term, dtype):
    actual, new = fit_model(f"y ~ g + {term}", DATA.astype({"k": dtype})), change(DATA)
    assert_array_equal(actual.predict(new), actual.predict()[new.index])


def test_intervals_are_levels_in_their_own_order():
    edges = [0, 9, 100]
    actual = fit_model("y ~ band", DATA.assign(band=pd.cut(DATA.age - 50, [-20, *edges])))
    assert actual.params.index.tolist() == ["Intercept", "band[T.(0, 9]]", "band[T.(9, 100]]"]
    new = {"band": pd.cut(DATA.age - 50, [-20.0, *edges])}
    assert_array_equal(actual.predict(new), actual.predict())
    assert actual.predict({"band": "(0, 9]"})[0] == actual.predict({"band": pd.Interval(0, 9)})[0]


@pytest.mark.parametrize("term", ["g", "C(g)", 'I(g == "a")', "g:age"])
def test_unknown_level_is_rejected_even_if_it_was_an_unused_category(term):
    actual = fit_model(f"y ~ {term}", DATA.assign(g=pd.Categorical(DATA.g, ["z", "a", "b", "c"])))
    assert not any("z" in name for name in actual.params.index)
    with pytest.raises(cp.DataError, match="'g' holds 'z'.*known levels are 'a', 'b', 'c'"):
        actual.predict(ROW | {"g": "z"})
    with pytest.raises(cp.DataError, match="Match their case and spaces"):
        actual.predict(ROW | {"g": "A "})


@pytest.mark.parametrize(
    ("change", "message"),
    [({"age": "old"}, "must hold numbers, but holds 'old'"), ({"flag": 2}, "True or False")],
)
def test_new_values_of_the_wrong_type_are_rejected(model, change, message):
    with pytest.raises(cp.DataError, match=message):
        model.predict(ROW | change)


def test_formula_names_resolve_only_to_columns(model):
    age, knots = DATA.age, [50, 60, 70]  # noqa: F841
    renamed = DATA.rename(columns={"age": "aged"})
    for call in (lambda: fit_model(FORMULA, renamed), lambda: model.predict(renamed)):
        with pytest.raises(cp.DataError, match="no column 'age'. Did you mean 'aged'"):
            call()
    with pytest.raises(cp.FormulaError, match="never the caller's variables"):
        fit_model("y ~ rcs(age, knots)", DATA)


PLAIN = [
    "lambda",
    "C",
    "I",
    "Q",
    "T",
    "np",
    "log",
    "class",
    "None",
    "sample.yr",
    "âge",
    "年齢",
    "_0_",
]
QUOTED = ["Age (years)", "2nd", "a+b", "y ~ x", "in", "TRUE", "it's", 'a "b"', "a\\b", "#", "उम्र"]
QUOTED += ["Age\n(years)", "a\xa0b", "x[0]", "log(x)", 2024]


@pytest.mark.parametrize("name", PLAIN + QUOTED)
def test_unusual_names_work_everywhere(name, tmp_path):
    written = name if name in PLAIN else f"`{name}`"
    data = DATA[["y", "age", "k"]].rename(columns={"age": name})
    actual = fit_model(f"y ~ {written} + I(log({written})^2) + C(k)", data)
    assert_allclose(actual.params, fit_model("y ~ age + I(log(age)^2) + C(k)", DATA).params)
    assert written in actual.params.index
    loaded = cp.ClinicalModel.load(actual.save(tmp_path / "model.json"))
    assert_array_equal(loaded.predict(data), actual.predict())
    assert_allclose(fit_model("y ~ .", data).params, fit_model("y ~ age + k", DATA).params)
    outcome = DATA[["y", "k"]].rename(columns={"y": name})
    assert fit_model(f"{written} ~ k", outcome).validate().events == DATA.y.sum()


def test_later_mutation_of_the_data_does_not_change_the_model():
    data = DATA.copy()
    actual = fit_model(FORMULA, data)
    before = actual.predict().copy()
    pd.testing.assert_frame_equal(data, DATA)
    data.loc[:, "x"] = 0.0
    assert_array_equal(actual.predict(), before)


@pytest.mark.parametrize(
    ("weights", "message"),
    [("x", "must be whole numbers"), ("w", "no column 'w'"), (DATA.days, "name of a column")],
)
def test_invalid_weights_are_rejected(weights, message):
    with pytest.raises(cp.DataError, match=message):
        fit_model("y ~ .", DATA[["y", "age", "x"]], weights=weights, weight_type="frequency")
