def get_payment(number):
    return f"Payment {number}: 19.99 euros, by card, settled."
