import pytest

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.readers.columns import choose_columns
from xsimgcl_tf.errors import InputError


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        ("Product,Product ID,Customer Name,Customer ID", {}, {"user": 3, "item": 1}),
        ("reviewTime,reviewerName,reviewerID,asin,unixReviewTime", {}, {"user": 2, "item": 3, "time": 4}),
        ("StockCode,Description,Quantity,InvoiceDate,CustomerID", {}, {"user": 4, "item": 0, "time": 3, "quantity": 2}),
        ("Member_number,Date,itemDescription", {}, {"user": 0, "item": 2, "time": 1}),
        ("customer_id,location,product_name,price", {}, {"user": 0, "item": 2}),
        ("customer_id,stock,product_title", {}, {"user": 0, "item": 2}),
        ("user,content,title", {}, {"user": 0, "item": 2}),
        ("user_id,client,movieId,title", {}, {"user": 0, "item": 2}),
        ("user,asin,parent_asin,title", {}, {"user": 0, "item": 1}),
        ("user,business_id,business_name,stars", {}, {"user": 0, "item": 1, "rating": 3}),
        ("user,time,latitude,longitude,location", {}, {"user": 0, "item": 4, "time": 1}),
        ("user,item,release_date,watch_time,plays", {}, {"user": 0, "item": 1}),
        ("user,item,time,date", {}, {"user": 0, "item": 1, "time": 3, "clock": 2}),
        ("user,item,order_date,created_at", {"split": "random"}, {"user": 0, "item": 1}),
        ("user,item,date,time,rating", {"time_column": "none", "rating_column": "none"}, {"user": 0, "item": 1}),
        ("user,item,rating,qty,event", {"detect_dislikes": False}, {"user": 0, "item": 1}),
        ("user,customer,item", {"user_column": "Customer"}, {"user": 1, "item": 2}),
        ("a,b,c", {"user_column": 3, "item_column": 1}, {"user": 2, "item": 0}),
        (
            "Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Location",
            {},
            {"user": 1, "item": 6, "time": 3, "quantity": 4, "event": 2},
        ),
        ("line_item_id,product_id,customer_id,date_created", {}, {"user": 2, "item": 1, "time": 3}),
        ("user_pseudo_id,item_id", {}, {"user": 0, "item": 1}),
        ("user_pseudo_id,item_id,user_id", {}, {"user": 2, "item": 1}),
        ("user,movie,watched_at,my_score", {}, {"user": 0, "item": 1, "time": 2, "rating": 3}),
        ("user,item,score,clicked", {}, {"user": 0, "item": 1, "rating": 3}),
        ("user,item,quantity,weight", {}, {"user": 0, "item": 1, "quantity": 2}),
        ("user,item,Rating (1-5)", {}, {"user": 0, "item": 1, "rating": 2}),
    ],
)
def test_columns_are_chosen_by_name(names, options, expected):
    assert choose_columns(names.split(","), DataSettings(**options)) == expected


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("user_id,customer_id,item", {}, "user could be 'user_id' or 'customer_id': choose with --user_column"),
        ("user,location_id,product_name", {}, "item could be 'location_id' or 'product_name'"),
        ("user,artist,track_name", {}, "item could be 'artist' or 'track_name'"),
        ("user,location,description", {}, "item could be 'location' or 'description'"),
        ("email,member,item", {}, "user could be 'email' or 'member'"),
        ("Product ID,Date", {}, "No column is clearly the user"),
        ("user,item,order_date,created_at", {}, "time could be 'order_date' or 'created_at'.*--time_column=none"),
        ("user,item", {"split": "global_time"}, "give --time_column, or use --split=random"),
        ("user,item", {"min_rating": 4}, "remove --min_rating"),
        ("user,item", {"user_column": "buyer"}, "matches no column.*'user', 'item'"),
        ("user,item", {"user_column": 0}, "position from 1 to 2"),
        ("id,id,item", {"user_column": "id"}, "matches several columns"),
        ("user,item", {"user_column": "item", "item_column": 2}, "both mean 'item'"),
    ],
)
def test_ambiguous_names_raise_a_question(names, options, message):
    with pytest.raises(InputError, match=message):
        choose_columns(names.split(","), DataSettings(**options))


def test_unnamed_timestamp_is_not_a_rating():
    rows = [["1", "10", "1600000000", "4"]]
    assert choose_columns(list("1234"), DataSettings(), rows) == {"user": 0, "item": 1, "time": 2, "rating": 3}
    assert choose_columns(list("123"), DataSettings(user_column=2), rows) == {"user": 1, "item": 0, "time": 2}


@pytest.mark.parametrize("row", [["1", "2020-10-09", "10"], ["1", "3.5", "10"], ["1", "2", "3", "4", "5"]])
def test_unnamed_columns_in_an_unusual_order_are_not_guessed(row):
    with pytest.raises(InputError, match="--item_column"):
        choose_columns([str(index + 1) for index in range(len(row))], DataSettings(), [row])
