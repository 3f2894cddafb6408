// One process for all the tests, since loading the model clients takes longer than most of them.
export {};
