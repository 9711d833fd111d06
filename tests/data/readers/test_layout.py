import pytest

from xsimgcl_tf.errors import InputError


@pytest.mark.parametrize(
    ("content", "pairs"),
    [
        ("1,10\n2,11\n", "1>10 2>11"),
        ("u1,i1\nu2,i2\n", "u1>i1 u2>i2"),
        ("NA,10\n2,11\n", "2>11 NA>10"),
        ("#1,10\n#2,11\n", "#1>10 #2>11"),
        ("0,1\n0,2\n", "0>1 0>2"),
        ("Ann Lee,Blue Shirt\nBob Ray,Blue Shirt\n", "Ann Lee>Blue Shirt Bob Ray>Blue Shirt"),
    ],
)
def test_first_data_row_is_not_a_header(read_pairs, content, pairs):
    assert read_pairs(content) == pairs


@pytest.mark.parametrize("header", ["Kunde,Artikel", "col1,col2", "user,thing", "Title\nKunde,Artikel"])
def test_unknown_names_are_not_data(read_pairs, header):
    content = f"{header}\nu1,i1\nu2,i2\n"
    with pytest.raises(InputError, match="give --item_column"):
        read_pairs(content)
    assert read_pairs(content, user_column=1, item_column=2) == "u1>i1 u2>i2"


@pytest.mark.parametrize("first", ["who,what", "0,1"])
def test_ambiguous_first_row_requires_the_header_flag(read_pairs, first):
    content = f"{first}\nann,tea\n"
    with pytest.raises(InputError, match=r"Line 1 could be .*--header=yes"):
        read_pairs(content)
    assert read_pairs(content, header="yes", user_column="who" if first[0] == "w" else "0", item_column=2) == "ann>tea"
    assert first.replace(",", ">") in read_pairs(content, header="no")


def test_requested_columns_locate_the_header_below_a_title(read_pairs):
    assert read_pairs("From;Monday\nKunde;Artikel\n1;10\n", user_column="kunde", item_column="Artikel") == "1>10"


def test_separator_flag_overrides_detection(read_pairs):
    assert read_pairs("a;1,b\na;1,c\n", separator="comma") == "a;1>b a;1>c"


@pytest.mark.parametrize("content", ["1 10 3,5\n1 11 4,0\n2 10 1,0\n", "1\t10 11\n2\t10\n"])
def test_mixed_separators_require_the_separator_flag(read_pairs, content):
    with pytest.raises(InputError, match=r"On line 1, .* --separator=space"):
        read_pairs(content)
    assert read_pairs(content, separator="space") == "1>10 1>11 2>10"
