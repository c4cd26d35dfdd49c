"""Values that only their context identifies. Each is marked with «» in a sentence."""

import re

import phonenumbers
import pytest

from mlflow_prompteval.core import Case
from mlflow_prompteval.redaction import redact_patterns

SENTENCES = {
    "PIN": """
        My PIN is «4821».
        pin:«4821»
        PIN#«4821», thanks
        pin«4821»
        The PIN number for my debit card is «482193»
        my 4-digit pin code was «4 8 2 1»
        I changed my PIN from «4821» to «9034»
        I typed «4821» as my new pin
        «4821» is my PIN
        My PIN doesn't work. It's «4821»
        pin is «four eight two one»
        {"cardPin": "«4821»"}
        ATM_PIN=«0042»
        My verification code is «482 193»
        My security code is «482193»
        Meine Geheimzahl lautet «4821»
        PIN «4821». Why was «4821» refused?
    """,
    "CARD_CODE": """
        CVV «123»
        cvc2: «9876»
        The security code is «737».
        the three digits on the back are «737»
        «737» is the CVV
        card_security_code=«737»
    """,
    "SECRET": """
        My password is «sunshine».
        my password is «sunshine» and it does not work
        The password for my account is «Tr0ub4dor&3», please help
        The password I use for the portal is «bluebird»
        my password's «letmein»
        I changed my password from «sunshine» to «moonlight» yesterday.
        I reset my password to «Summer2024!»
        I use «hunter22» as my password
        «sunshine» is my password
        My passphrase is «correct horse battery staple».
        My new password is now “«blue bird»”
        I forgot my password, I tried «hunter22» twice
        My password does not work. It is «hunter22»
        Mein Passwort ist «Sonnenschein»
        Mi contraseña es «girasol»
    """,
    "BIRTH_DATE": """
        DOB: «03/04/1985»
        d.o.b. «3.4.85»
        My date of birth is «1985-04-03».
        I was born on «March 3rd, 1985»
        born in Leeds on the «3rd of March 1985»
        Born on the «twenty-third of March, 1985»
        My birthday is «March 3»
        birthdate «03-MAR-1985»
        Date of birth (DD/MM/YYYY): «03 04 1985»
        {"dateOfBirth": "«19850403»"}
        «03/04/1985» is my date of birth
        Geburtsdatum: «3. März 1985»
        Nací el «3 de marzo de 1985»
        出生日期：«1985年3月3日»
    """,
    "PHONE": """
        «07911 123456»
        Try «0044 20 7946 0958» later
        Try «447911123456» later
        «13812345678», thanks
        «9876543210», thanks
        Try «030 / 1234567»
        Try «8123 4567»
        Try «(11) 96123-4567»
        Try «06.12.34.56.78»
        Mobile: «612.345.678»
        My number is «912 345 000»
        Mon numéro est «612345678»
        call me on «oh seven nine one one, one two three four five six»
    """,
    "EMAIL": """
        «jo at example dot com»
        Email me at «jo dot smith at mail dot example dot co dot uk».
        It is «jo [at] example [dot] com»
        «jo(at)example.com»
        «JO AT EXAMPLE DOT ORG»
        «jo @ example . com»
        «jo_at_example_dot_com»
        «jo@example dot com»
        «jo underscore 85 at gmail.com»
        My email is «jo at example.com»
    """,
}


def redact_value(value, name="text"):
    return redact_patterns(Case({name: value})).inputs[name]


@pytest.mark.parametrize(
    ("kind", "sentence"), [(kind, line.strip()) for kind in SENTENCES for line in SENTENCES[kind].strip().splitlines()]
)
def test_marked_values_are_replaced(kind, sentence):
    redacted = redact_value(re.sub("[«»]", "", sentence))
    assert re.sub(r"_\d+>", ">", redacted) == re.sub("«.*?»", f"<{kind}>", sentence)


@pytest.mark.parametrize(
    "text",
    [
        "I entered my PIN 3 times, and it has been blocked since 2024",
        "My PIN failed when I tried to withdraw 1000 dollars. The spinner showed 4821",
        "Where is the CVV? I paid $250",
        "My password is not working, my password is incorrect, and the password is too short",
        "The password was changed yesterday. What is my password? I need to reset my password to log in",
        "This is my password problem: the password must be 12 characters",
        "A birthday gift ordered on 3 March 2026 for a stubborn friend arrived on 5 March 2026",
        "It is available at example.com, so look at example dot com or meet me at home. It helps",
        "Prices are 3500-4500 in the dot com era",
    ],
)
def test_ordinary_text_near_a_keyword_is_unchanged(text):
    assert redact_value(text) == text


@pytest.mark.parametrize(("name", "value"), [("pin", 4821), ("cvv", "737"), ("date_of_birth", "1985-04-03")])
def test_a_field_name_is_a_keyword(name, value):
    assert re.fullmatch(r"<[A-Z_]+_1>", redact_value(value, name))


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("What is your PIN?", "It's 4821", "It's <PIN_1>"),
        ("Please confirm your date of birth.", "3 March 1985", "<BIRTH_DATE_1>"),
        ("How many did you order?", "4821", "4821"),
    ],
)
def test_the_previous_message_is_context(question, answer, expected):
    conversation = [{"role": "assistant", "content": question}, {"role": "user", "content": answer}]
    assert redact_value(conversation) == [conversation[0], {"role": "user", "content": expected}]


def test_the_example_mobile_number_of_every_region_is_replaced():
    formats, missed = phonenumbers.PhoneNumberFormat, []
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        if number := phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE):
            national = phonenumbers.format_number(number, formats.NATIONAL)
            texts = [phonenumbers.format_number(number, formats.INTERNATIONAL)]
            if (digit_count := len(re.findall(r"\d", national))) >= 7:
                texts.append(f"Call me on {national}")
            if digit_count >= 9:
                texts.append(f"Try {national}")
            missed += [text for text in texts if re.search(r"\d", redact_value(text).replace("<PHONE_1>", ""))]
    assert missed == []
