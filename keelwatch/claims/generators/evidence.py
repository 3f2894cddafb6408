def enough(costs, fitted):
    return len(costs) - fitted >= 2 and sum(costs[fitted:]) >= 3 * (fitted - 1)
