"""A small catalog with one of everything that a repair can meet."""

from refraction import Catalog, refract

TEXT, WHOLE, REAL, FLAG = ({"type": name} for name in ("string", "integer", "number", "boolean"))


def record(required=(), /, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def many(item):
    return {"type": "array", "items": item}


def tool(name, takes, gives=None, **hints):
    return {"name": name, "inputSchema": takes, **({"outputSchema": gives} if gives else {}), "annotations": hints}


SPECS = [
    tool("find_station", record(["town"], town=TEXT), record(stationId=TEXT, zone=WHOLE, place=record(name=TEXT))),
    tool(
        "search_trains",
        record(
            ["originStationId", "destinationStationId", "date"],
            originStationId=TEXT,
            destinationStationId=TEXT,
            date={"type": "string", "format": "date"},
            seats={"type": "integer", "minimum": 1},
            max_price=REAL,
            direct=FLAG,
            fare={"enum": ["off_peak", "anytime", "advance"], "default": "anytime"},
        ),
        record(trains=many(record(trainId=TEXT, price=REAL)), currency=TEXT),
    ),
    tool(
        "book_train",
        record(
            ["trainId", "traveller"],
            trainId=TEXT,
            traveller={**record(["full_name", "age"], full_name=TEXT, age=WHOLE), "additionalProperties": False},
            extras=many(TEXT),
        ),
        record(booking_id=TEXT, total=REAL),
    ),
    tool("get_booking", record(["booking_id"], booking_id=TEXT), record(state=TEXT), readOnlyHint=True),
    tool("refund_booking", record(["booking_id"], booking_id=TEXT)),
    tool("void_ticket", record(["ticket"], ticket=TEXT, force=FLAG), destructiveHint=True),
    tool("lock_locker", record(["locker"], locker=WHOLE)),
    tool("send_note", record(["recipient", "text"], recipient=TEXT, text=TEXT)),
]
CATALOG = Catalog.load(SPECS)

FROM = 'var1 = find_station(town="Leeds")'
TO = 'var2 = find_station(town="York")'
ROUTE = 'originStationId="$var1.stationId$", destinationStationId="$var2.stationId$"'
TRAINS = f'var3 = search_trains({ROUTE}, date="2031-05-04")'
BOOK = 'var4 = book_train(trainId="$var3.trains[0].trainId$", traveller={"full_name": "A B", "age": 40})'
TRIP = [FROM, TO, TRAINS, BOOK]


def repair(*lines, **options):
    return refract(list(lines), CATALOG, **options)


def lines(result):
    return [line[2:] for line in result.diff if line[0] in " +" and not line.startswith(("+ ask(", "+ confirm("))]


def trip(old, new):
    """The trip with one slip in it."""
    assert any(old in line for line in TRIP)
    return [line.replace(old, new) for line in TRIP]


def one(name, /, **arguments):
    return {"name": name, "arguments": arguments}
