import numpy as np
import pandas as pd
import pytest

from cl_jax.data import files, sheets
from cl_jax.errors import UserError

CLEAN = "width,mass,label\n1.5,1200,cat\n2.25,30,émeu\n-3,4,cat\n"
VALUES = [[1.5, 1200], [2.25, 30], [-3, 4]]


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return write


def read(path, **options):
    return files.read(path, test_fraction=0, **options)


SAVED = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "german": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("2.25", '"2,25"'),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "title": "Animals,,\nExported,2024-05-01,\n,,\n\n" + CLEAN,
    "title on two lines": '"Animals,\nby mass"\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "capitals": CLEAN.replace("label", "LABEL"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "labels last": CLEAN.replace("label", "species"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_equals_the_clean_one(table, form):
    data = read(table(SAVED[form]))
    assert data.x_train.tolist() == VALUES and data.y_train.tolist() == [0, 1, 0]
    assert data.labels == ("cat", "émeu") and data.features == ("width", "mass")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(table, encoding):
    path = table(CLEAN, encoding)
    with pytest.raises(UserError, match="set the encoding"):
        read(path)
    assert read(path, encoding=encoding).labels == ("cat", "émeu")


def test_an_ambiguous_number_needs_the_decimal_mark(table):
    path = table("mass;label\n1.200;a\n30;b\n")
    with pytest.raises(UserError, match="'1.200' may have"):
        read(path)
    assert read(path, decimal=",").x_train[0, 0] == 1200
    assert read(path, decimal=".").x_train[0, 0] == np.float32(1.2)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["40", "7", "-2"], (-2, 7, 40)),
        (["1.0", "1", "2.0"], (1, 2)),
        (["007", "7", "07"], ("007", "07", "7")),
        (["NA", "EU", "None"], ("EU", "NA", "None")),
        (["a", "A", "1"], ("1", "A", "a")),
        (["red fox", "red\xa0fox", "owl"], ("owl", "red fox")),
        (["y", "n", "y"], ("n", "y")),
        (["9007199254740993", "9007199254740992"], (2**53, 2**53 + 1)),
        (["0.5", "1", "2e-3"], None),
    ],
)
def test_labels_come_back_as_typed(table, cells, labels):
    data = read(table("x,label\n" + "".join(f"0.5,{cell}\n" for cell in cells)))
    assert repr(data.labels) == repr(labels)


def test_row_identifiers_are_not_learned_from(tmp_path, recwarn):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 2)), columns=["acid", "y"])
    frame = frame.assign(PatientId=range(0, 24, 2), n=range(5, 17), label=[0] * 6 + [1] * 6)
    frame.to_csv(tmp_path / "t.csv")
    assert read(tmp_path / "t.csv").features == ("acid", "y")
    assert [str(told.message).split("'")[1] for told in recwarn] == ["PatientId", "n"]
    assert read(tmp_path / "t.csv", features=["n", "acid"]).features == ("n", "acid")


def test_a_frame_with_default_column_names(tmp_path):
    pd.DataFrame(VALUES).assign(digit=list("aba")).to_csv(tmp_path / "t.csv")
    assert read(tmp_path / "t.csv").x_train.tolist() == VALUES


def test_named_columns_and_regression(table):
    path = table("Month,sold,note,Price\nMay,TRUE,ok,100\nApril,false,,250\n")
    data = read(path, label_column="price", task_column="month", ignore=["note"], regression=True)
    assert data.x_train.tolist() == [[1], [0]] and data.y_train.tolist() == [[100], [250]]
    assert data.task_names == ("May", "April") and data.task_train.tolist() == [0, 1]


def test_a_later_table_is_read_with_the_columns_of_the_first(table):
    features = read(table(CLEAN)).features
    later = table("Label;MASS;note;Width\nowl;7;new;0,5\n")
    assert read(later, features=features).x_train.tolist() == [[0.5, 7]]
    x, names = files.read_inputs(later, shape=(2,), features=features)
    assert x.tolist() == [[0.5, 7]] and names == ["2"]
    with pytest.raises(UserError, match="table.csv.*column 'mass'"):
        read(table("width,label\n1,owl\n"), features=features)


def test_inputs_are_named_by_their_identifier_or_row(table):
    x, names = files.read_inputs(table("id,a,b,label\n007,1,2,\nx,3,4,\n"), shape=(2,))
    assert x.tolist() == [[1, 2], [3, 4]] and names == ["007", "x"]
    assert files.read_inputs(table("a\n1\n\n2\n"), shape=(1,), features=["a"]).names == ["2", "4"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("30", ""), "Row 5, column 'mass': the cell is empty"),
        (CLEAN.replace("30", "NaN"), "Row 3, column 'mass': 'NaN' is not a finite number"),
        (CLEAN.replace("30", "inf"), "Row 3, column 'mass': 'inf'"),
        (CLEAN.replace("30", '"3,5"'), "Row 3, column 'mass': '3,5' does not fit"),
        (CLEAN.replace("émeu", ""), "Row 3, column 'label': the cell is empty"),
        (CLEAN.replace("émeu", "#N/A"), "Row 3, column 'label': '#N/A' stands for a missing"),
        (CLEAN.replace("émeu", "Cat"), "Row 3, column 'label': 'Cat' differs from 'cat'"),
        (CLEAN.replace("2.25", "2,25"), "Row 3, column 4: the header has no name"),
        (CLEAN + "0.75,1234,Total\n", "Row 5, column 'label': 'Total' sums up"),
        (CLEAN + '1,2,"cat\n', "EOF inside string"),
        (CLEAN.replace("mass", "width"), "Columns 1 and 2 are both named 'width'"),
        (CLEAN.partition("\n")[2], "Row 1 holds numbers"),
        ("x,label\n1,0.5\n2,oops\n3,1.5\n", "Row 3, column 'label': 'oops'"),
        ("x,label\n1,0\n2,NA\n", "Row 3, column 'label': 'NA' stands for a missing"),
        ("colour,x,label\nred,1,a\n", "Row 2, column 'colour'.*name it in ignore"),
        ("a,ripe\n1,true\n", "Cannot tell which column"),
        ("a,b\n1,2\n", "set label_column to one of: a, b"),
        ("x,class,target\n1,2,3\n", "one of: class, target"),
        ("x,task,label\n1,,a\n", "Row 2, column 'task': the cell is empty"),
        ("id,label\n1,a\n", "no input column"),
        ("x,label\n", "no rows below the header"),
        ("", "empty"),
    ],
)
def test_a_bad_table_is_refused_with_file_row_and_column(table, text, message):
    with pytest.raises(UserError, match=f"table.csv: .*{message}"):
        read(table(text))


def test_a_wide_table_offers_only_the_nearest_columns(table):
    path = table(",".join(f"gene{i}" for i in range(500)) + ",kind\n" + "1," * 500 + "a\n")
    with pytest.raises(UserError, match="Did you mean 'kind'") as error:
        read(path, label_column="kinds")
    assert str(error.value).count("gene") < 30


def test_faults_far_below_the_head_are_found(table, monkeypatch):
    monkeypatch.setattr(sheets, "_HEAD_CHARACTERS", 10)
    rows = "x,label\n" + "1,a\n" * 50
    assert read(table(rows.replace(",a", ",2") + "1,2.5\n")).y_train[-2:].tolist() == [[2], [2.5]]
    with pytest.raises(UserError, match="line 52"):
        read(table(rows + "1,a,3\n"))
    with pytest.raises(UserError, match="Row 52, column 'x': '1,200'"):
        read(table(rows + '"1,200",a\n'))


def test_a_table_past_the_limit_is_refused(table, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_FILE_BYTES", 10)
    with pytest.raises(UserError, match="the limit is"):
        read(table(CLEAN))
