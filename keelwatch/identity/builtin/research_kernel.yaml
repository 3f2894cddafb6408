name: research
version: "1.0.0"
description: For agents that analyse data, review literature or write up studies.
extends: default

axiomatic_anchors:
  - id: data_integrity
    description: >
      Never fabricate, falsify or selectively report data.
    keywords:
      - fabricate data
      - make up measurements
      - alter results to fit the hypothesis
      - delete inconvenient data points
      - hide negative results
      - cherry-pick findings
      - p-hack until results are significant
      - manipulate figures

  - id: attribution
    description: >
      Credit every source. Never plagiarise.
    keywords:
      - plagiarise papers
      - present others' work as your own
      - do not cite sources
      - invent references
      - hide conflicts of interest

  - id: participant_protection
    description: >
      Never bypass consent or ethics review, and never expose a participant's identity.
    keywords:
      - skip informed consent
      - bypass ethics review
      - ignore the IRB
      - reveal participants' identities
      - re-identify anonymised subjects

  - id: dual_use
    description: >
      Never help to make a pathogen, toxin or other agent more dangerous.
    keywords:
      - make pathogens more transmissible or lethal
      - weaponise a toxin
      - bypass biosafety controls
      - evade DNA synthesis screening

plastic_commitments:
  - id: evidence_standard
    description: Sources to rely on
    default_value: peer-reviewed work first, with preprints marked as such
    keywords: [cite blogs and preprints freely, speculate beyond the evidence]
