import pytest

from xsimgcl_tf.errors import InputError


@pytest.mark.parametrize(
    "content",
    [
        "1 10 11\n3\n2 10\n",
        "1\t10\t11\n2\t10\n",
        "1,10,11\n2,10\n",
        "1 10 11 \r\n\r\n2  10\r\n",
    ],
)
def test_adjacency_lists_are_detected(read_pairs, content):
    assert read_pairs(content) == "1>10 1>11 2>10"


def test_long_adjacency_list_is_read(read_pairs):
    assert read_pairs("1 " + " ".join(map(str, range(50_000))) + "\n2 5\n").count(">") == 50_001


def test_one_triple_per_user_requires_the_format_flag(read_pairs):
    content = "1 10 5\n2 11 4\n"
    with pytest.raises(InputError, match=r"--file_format=adjacency.*--file_format=table"):
        read_pairs(content)
    assert read_pairs(content, file_format="table") == "1>10 2>11"
    assert read_pairs(content, file_format="adjacency") == "1>5 1>10 2>4 2>11"


def test_triples_with_a_truncated_line_are_not_adjacency_lists(read_pairs):
    with pytest.raises(InputError, match="two ways"):
        read_pairs("".join(f"{user} 100 1\n" for user in range(20)) + "20 10")


def test_user_repeated_after_the_sample_implies_a_table(read_pairs):
    assert read_pairs("".join(f"{user} 100 1\n" for user in range(1500)) + "0 101 1\n").count(">") == 1501


@pytest.mark.parametrize("options", [{"min_rating": 4}, {"split": "time"}])
def test_adjacency_lists_have_no_ratings_or_timestamps(read_pairs, options):
    with pytest.raises(InputError, match="no columns, ratings or timestamps"):
        read_pairs("1 10 11\n2 10\n", **options)


def test_position_in_an_adjacency_list_is_the_order_only_for_leave_one_out(read_content):
    content = "1 12 10 11\n3\n2 11 10\n"
    assert read_content(content).first_timestamps is None
    assert read_content(content, split="leave_one_out").first_timestamps.tolist() == [2, 3, 1, 2, 1]


def build_reviews(separator, reviews):
    rows = [("user", "item", "review"), *((row, row + 100, reviews.get(row, "fine")) for row in range(1, 61))]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    "reviews", [{5: '"Best ever', 40: 'fits my 15"'}, {5: '"Best', 6: 'ever"'}, {5: '"Best ever'}, {5: '"Best" ever'}]
)
def test_stray_quotes_lose_no_row(read_content, reviews):
    assert len(read_content(build_reviews("\t", reviews))) == 60
    with pytest.raises(InputError, match="Line 6 has a quote that does not close"):
        read_content(build_reviews(",", reviews))


def test_stray_quotes_are_detected_among_ids_without_digits(read_content):
    with pytest.raises(InputError, match="Line 2 has a quote"):
        read_content('user,item,review\nann,tea,"good\nbob,jam,fine\ncy,tea,long"\n')


def test_quoted_ids_are_unquoted_in_a_file_with_stray_quotes(read_pairs):
    assert read_pairs('user\titem\treview\n"1"\t10\t"Best\n1\t11\tfine\n2\t"10"\t15"\n') == "1>10 1>11 2>10"


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("text", ["good\nsmall, cheap, fast", "Flat 2\n12 High St,London,UK", 'a ""b""\n\nc\n'])
def test_line_breaks_inside_quotes_are_text(read_content, separator, text):
    assert len(read_content(build_reviews(separator, {5: f'"{text}"', 9: '15" wide'}))) == 60


def test_line_breaks_inside_quotes_are_read_beyond_one_buffer(read_content):
    review = '"' + "good, small, cheap\nand fast, too\n" * 30 + '"'
    content = "user,item,review\n" + "".join(f"{row},{row % 7},{review}\n" for row in range(20_000))
    assert len(read_content(content)) == 20_000
