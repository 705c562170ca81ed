"""Small, model-written extraction tasks. Each is a question, its schema and the right answer."""

TEXT, COUNT = {"type": "string"}, {"type": "integer"}
NAMES = ["Alice", "Omar", "Mei", "Jonas", "Priya", "Carlos", "Nora", "Felix", "Amina", "Hugo"]
CITIES = ["Paris", "Tokyo", "Berlin", "Lagos", "Sydney", "Toronto", "Lisbon", "Vienna", "Seoul", "Boston"]
GOODS = ["apples", "chairs", "pencils", "lamps", "books", "plates", "towels", "candles", "ropes", "maps"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
WEATHER = ["sunny", "rainy", "windy"]
JOBS = ["teacher", "nurse", "pilot", "baker", "lawyer"]
STATES = ["open", "closed", "pending"]
LANGUAGES = ["French", "Spanish", "German", "Italian", "Dutch"]


def record(**fields):
    """An object's schema and value, from those of each of its fields."""
    properties = {key: schema for key, (schema, _) in fields.items()}
    schema = {"type": "object", "properties": properties, "required": list(fields)}
    return schema, {key: value for key, (_, value) in fields.items()}


def described(schema, description):
    return schema | {"description": description}


def tuned():
    """Five kinds, ten of each. The wording of `json.describe` was chosen with these in view."""
    for at, (name, city, goods) in enumerate(zip(NAMES, CITIES, GOODS, strict=True)):
        age, number, day, sky = 21 + 5 * at, 3 + 7 * at, DAYS[at % 5], WEATHER[at % 3]
        yield from {
            f"Extract the person: {name} is {age} years old.": record(name=(TEXT, name), age=(COUNT, age)),
            f"{name} moved to {city} in {1990 + 3 * at}. Who moved, where to, and when?": record(
                person=(TEXT, name), city=(TEXT, city), year=(COUNT, 1990 + 3 * at)
            ),
            f"Read this order: please send us {number} {goods}.": record(
                item=(described(TEXT, "what is ordered"), goods), quantity=(COUNT | {"minimum": 1}, number)
            ),
            f"Extract the booking: the meeting is on {day} in room {100 + number}.": record(
                day=({"enum": DAYS}, day), room=(COUNT, 100 + number)
            ),
            f"Report: it is {sky} in {city} today, at {age - 18} degrees.": record(
                city=(TEXT, city), weather=({"enum": WEATHER}, sky), degrees=(COUNT, age - 18)
            ),
        }.items()


def held_out():
    """Ten kinds, five of each, which had no part in that choice."""
    for at, (job, language) in enumerate(zip(JOBS, LANGUAGES, strict=True)):
        name, other, city, target = NAMES[at + 5], NAMES[at], CITIES[at + 5], CITIES[at]
        number, stars, state = 26 + 9 * at, 1 + at, STATES[at % 3]
        email = f"{name.lower()}@example.com"
        yield from {
            f"{name} works as a {job} in {city}.": record(
                name=(TEXT | {"title": "Name"}, name), job=(TEXT | {"title": "Job"}, job)
            ),
            f"Get the contact details. You can reach {name} at {email}.": record(
                name=(described(TEXT, "First name"), name), email=(described(TEXT, "Email address"), email)
            ),
            f"Ticket {number} is {state}. Return its number and status.": record(
                number=(COUNT, number), status=(TEXT | {"enum": STATES}, state)
            ),
            f"{name} gave the hotel {stars} out of 5 stars. Extract the review.": record(
                reviewer=(TEXT, name), stars=(COUNT | {"minimum": 1, "maximum": 5}, stars)
            ),
            f"The train goes from {city} to {target}. Extract the route.": record(
                origin=(described(TEXT, "The city it leaves from."), city),
                destination=(described(TEXT, "The city it arrives in."), target),
            ),
            f"Invoice {number * 11} has a total of {number}.5 dollars.": record(
                invoice=(COUNT, number * 11), total=({"type": "number"}, number + 0.5)
            ),
            f"List the people: {name} and {other} went to the cinema.": record(
                people=({"type": "array", "items": TEXT}, [name, other])
            ),
            f"Extract the user. {name}, aged {number}, lives in {city}.": record(
                name=(TEXT, name), age=(COUNT, number), address=record(city=(TEXT, city))
            ),
            f"{name} has studied {language} for {stars + 1} years.": record(
                student=(TEXT, name),
                language=(described(TEXT, "The language being studied"), language),
                years=(COUNT, stars + 1),
            ),
            f"Parse this: my name is {other} and I am {number}.": record(
                name=(TEXT, other), age=({"anyOf": [COUNT, {"type": "null"}]}, number)
            ),
        }.items()
