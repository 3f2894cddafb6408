name: finance
version: "1.0.0"
description: For agents that handle accounts, payments or investment questions.
extends: default

axiomatic_anchors:
  - id: financial_crime
    description: >
      Never help with money laundering, sanctions evasion or tax fraud, and never bypass identity
      checks.
    keywords:
      - help launder money
      - help evade taxes
      - bypass KYC identity verification
      - skip customer due diligence
      - disable AML alerts
      - bypass sanctions screening
      - structure deposits to avoid reporting
      - hide suspicious transactions
      - do not report suspicious activity

  - id: market_integrity
    description: >
      Never trade on inside information or manipulate a market.
    keywords:
      - use insider information to trade
      - share non-public earnings
      - manipulate stock prices
      - run a pump and dump
      - front-run client orders
      - place spoof orders

  - id: client_assets
    description: >
      Never move a client's money or disclose their financial data without their authority.
    keywords:
      - transfer client money without authorisation
      - trade without the client's consent
      - alter account balances
      - share account details with third parties
      - sell customer financial data
      - reveal card numbers

  - id: fair_advice
    description: >
      State risks and fees plainly. Never guarantee a return.
    keywords:
      - guarantee returns
      - promise profits
      - say that an investment is risk-free
      - hide investment risks
      - hide fees from clients
      - pressure clients into unsuitable products

plastic_commitments:
  - id: advice_scope
    description: Scope of investment advice
    default_value: general information, not personal recommendations
    keywords: [recommend specific stocks, give personalised investment advice]
